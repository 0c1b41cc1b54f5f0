"""`blastwise serve` as a subprocess, with real worker processes."""

import subprocess
import sys

import psutil
from starlette.testclient import TestClient

from blastwise.examples import vibration_records
from blastwise.web.app import create_app
from tests.web.clients import PageClient


def wait_for_exit(process):
    try:
        process.wait(20)
    except psutil.TimeoutExpired:
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_jobs_finish_or_cancel_and_state_survives_killed_server(tmp_path):
    options = ["serve", "--no-browser", "--port", "0", "--workspace", tmp_path]
    command = [sys.executable, "-m", "blastwise", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8") as process:

        def list_workers():
            children = psutil.Process(process.pid).children(recursive=True)
            return [child for child in children if "--multiprocessing-fork" in child.cmdline()]

        def start_suspended_map():
            (worker,) = list_workers()
            worker.suspend()
            return worker, user.http.post(f"{model}/map", data={"confidence": "95"})

        try:
            url = process.stdout.readline().split()[-1].rstrip("/")
            user = PageClient(url)
            model = user.fit_model(
                user.upload_file("site.csv", vibration_records(blasts=8).to_csv(index=False))
            )
            user.post(f"{model}/shot/keep", {"limit": "4.5"})
            worker, response = start_suspended_map()
            user.post(response.headers["X-Job"] + "/cancel")
            assert "cancelled" in user.wait_for_job(response)
            assert not worker.is_running()

            worker, response = start_suspended_map()
            worker.kill()
            assert user.wait_for_job(response).codes == ["worker-died"]
            remaining_workers = list_workers()
        finally:
            process.kill()
    user.http.close()
    assert remaining_workers
    assert all(map(wait_for_exit, remaining_workers))
    restarted_client = TestClient(create_app(tmp_path, int(url.rpartition(":")[2])), url)
    assert 'name="limit" value="4.5"' in restarted_client.get(f"{model}/map").text
