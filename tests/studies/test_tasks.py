import json
import socket
import subprocess
import sys
import time
from types import SimpleNamespace

import pandas as pd
import pytest
from distributed import LocalCluster

import blastwise as bw
from blastwise.studies import tasks
from tests.assertions import raises_code

# The child blocks after a fixed number of tasks, so it is always killed at the same point.
CHILD_SCRIPT = """
import sys, time
import blastwise as bw
from blastwise.studies import vibration

def stall(stage, done, total):
    if stage == "Searching the SVRs" and done == 4:
        print("midway", flush=True)
        time.sleep(60)

vibration.QUICK_BUDGET = vibration.Budget(6, 3, 2)
bw.vibration_study(sys.argv[1], paper=True, quick=True, folder=sys.argv[2], progress=stall)
"""
OPTIONS = {"paper": True, "quick": True}
TASK_COUNT = 2 * (1 + 3)
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture
def computed_tasks(monkeypatch):
    """The tasks that were computed rather than restored."""
    seen, compute = [], tasks.Task.compute_result
    monkeypatch.setattr(
        tasks.Task, "compute_result", lambda task, *rest: seen.append(task) or compute(task, *rest)
    )
    return seen


@pytest.fixture
def start_dask(tmp_path):
    """Return a function that starts a Dask process on loopback, which ends with the test."""
    processes = []

    def start_process(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK]
        processes.append(subprocess.Popen(command, stderr=subprocess.DEVNULL, cwd=tmp_path))
        return processes[-1]

    yield start_process
    for process in processes:
        process.kill()
        process.wait()


@pytest.fixture
def dask(start_dask, tmp_path):
    """A scheduler in its own process, with no workers."""
    announcement = tmp_path / "scheduler.json"
    scheduler = start_dask("scheduler", "--port", "0", "--scheduler-file", announcement)
    for _ in range(600):
        try:
            address = json.loads(announcement.read_bytes())["address"]
            return SimpleNamespace(scheduler=scheduler, address=address)
        except OSError, ValueError:
            time.sleep(0.1)
    pytest.fail("the scheduler did not start")


@pytest.fixture(params=["closed", "silent"])
def unreachable_address(request):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        if request.param == "silent":
            listener.listen()
        yield f"tcp://127.0.0.1:{listener.getsockname()[1]}"


def test_result_is_independent_of_n_jobs(patterns):
    options = {"inputs": ["burden", "stemming"], "quick": True, "populations": [5]}
    one, two = (bw.backbreak_study(patterns, n_jobs=n_jobs, **options) for n_jobs in (1, 2))
    assert one.to_dict() == two.to_dict()
    pd.testing.assert_frame_equal(one.tables["repeats"], two.tables["repeats"], check_exact=True)


def test_killed_study_resumes_from_checkpoints(readings, tmp_path, computed_tasks):
    source = bw.write_table(readings, tmp_path / "a.csv")
    command = [sys.executable, "-c", CHILD_SCRIPT, source, tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        line = child.stdout.readline()
        child.kill()
    assert line == "midway\n"
    resumed = bw.vibration_study(source, folder=tmp_path, **OPTIONS)
    assert len(computed_tasks) == TASK_COUNT - 2 - 4
    assert resumed.to_dict() == bw.vibration_study(source, **OPTIONS).to_dict()


def test_corrupt_checkpoints_are_recomputed(vibration_site, tmp_path, computed_tasks):
    original = bw.vibration_study(vibration_site, folder=tmp_path, **OPTIONS)
    cut, altered, swapped, binary, listed, intact, *_ = (tmp_path / "pieces").iterdir()
    cut.write_bytes(cut.read_bytes()[:100])
    checkpoint = json.loads(altered.read_bytes())
    altered.write_text(
        json.dumps(checkpoint | {"outcome": checkpoint["outcome"] | {"predicted": [1]}})
    )
    swapped.write_bytes(intact.read_bytes())
    binary.write_bytes(b"\x80\x04\xff")
    listed.write_text("[]")
    again = bw.vibration_study(vibration_site, folder=tmp_path, **OPTIONS)
    assert len(computed_tasks) == TASK_COUNT + 5
    assert again.to_dict() == original.to_dict()


@pytest.mark.parametrize("change", ["data", "seed", "version", "more repeats"])
def test_checkpoints_are_reused_only_for_identical_tasks(
    readings, vibration_site, tmp_path, computed_tasks, monkeypatch, change
):
    options = OPTIONS | {"folder": tmp_path, "only": "svr-rbf", "repeats": 2}
    bw.vibration_study(vibration_site, **options)
    computed_tasks.clear()
    if change == "data":
        readings.loc[0, "Distance (m)"] += 0.1
        vibration_site = bw.read_records(readings)
    elif change == "version":
        monkeypatch.setattr(tasks, "__version__", "99")
    else:
        options |= {"random_state": 1} if change == "seed" else {"repeats": 3}
    bw.vibration_study(vibration_site, **options)
    searches = [task for task in computed_tasks if "kernel" in task.settings]
    assert len(searches) == (1 if change == "more repeats" else 2)


def test_cluster_result_matches_local_after_worker_is_killed(start_dask, vibration_site):
    """Only the worker that is killed needs its own process, whose imports take seconds."""
    options = OPTIONS | {"repeats": 4}
    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None}
    with LocalCluster(n_workers=0, threads_per_worker=1, processes=False, **loopback) as cluster:
        address = cluster.scheduler_address
        killed_worker = start_dask("worker", address, "--nthreads", "1", "--no-nanny")

        def replace_worker(stage, done, total):
            if stage == "Searching the SVRs" and done == 2:
                killed_worker.kill()
                cluster.scale(1)

        remote = bw.vibration_study(
            vibration_site, cluster=address, progress=replace_worker, **options
        )
    assert killed_worker.wait(10) != 0
    assert remote.to_dict() == bw.vibration_study(vibration_site, **options).to_dict()


def test_missing_workers_and_lost_scheduler_raise(dask, vibration_site, monkeypatch):
    monkeypatch.setattr(tasks, "WORKER_TIMEOUT_SECONDS", 1)
    stages = []
    with raises_code("no-workers"):
        bw.vibration_study(
            vibration_site, cluster=dask.address, progress=lambda stage, *_: stages.append(stage)
        )
    assert tasks.WAITING_STAGE in stages

    def kill_scheduler(stage, done, total):
        if stage == tasks.WAITING_STAGE:
            dask.scheduler.kill()

    monkeypatch.setattr(tasks, "WORKER_TIMEOUT_SECONDS", 20)
    monkeypatch.setattr(tasks, "CONNECT_TIMEOUT_SECONDS", 1)
    with raises_code("cluster-failed"):
        bw.vibration_study(vibration_site, cluster=dask.address, progress=kill_scheduler)


def test_unreachable_scheduler_raises(cli, readings, tmp_path, unreachable_address, monkeypatch):
    monkeypatch.setattr(tasks, "CONNECT_TIMEOUT_SECONDS", 0.5)
    source = bw.write_table(readings, tmp_path / "a.csv")
    result = cli("study", "vibration", source, "--cluster", unreachable_address, "-o", tmp_path)
    assert result.status == 2
    assert "cluster-unreachable" in result.codes and unreachable_address in result.err


def test_missing_dask_raises_with_install_command(vibration_site, unreachable_address, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with raises_code("missing-dependency") as error:
        bw.vibration_study(vibration_site, cluster=unreachable_address)
    assert ".[cluster]" in str(error.value)
