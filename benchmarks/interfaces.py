"""Starts the web page's server, and sends it the requests that the page sends."""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx2

BLASTWISE = [sys.executable, "-m", "blastwise"]


class PageClient:
    """Sends the requests that the page's script sends."""

    def __init__(self, url: str) -> None:
        headers = {"Origin": url, "HX-Request": "true"}
        self.client = httpx2.Client(base_url=url, headers=headers, timeout=300, trust_env=False)

    def post(self, path: str, **options) -> httpx2.Response:
        response = self.client.post(path, **options).raise_for_status()
        assert "X-Error-Code" not in response.headers, response.text
        return response

    def attach_file(self, role: str, file: str) -> str:
        response = self.post(f"/attach/{role}", files={"files": (file, Path(file).read_bytes())})
        return response.text.split('"')[1]

    def upload_records(self, file: str, site: str = "") -> str:
        response = self.post(f"{site}/upload", files={"files": (file, Path(file).read_bytes())})
        self.client.get(response.headers["HX-Redirect"]).raise_for_status()
        return response.headers["HX-Redirect"].rpartition("/")[2]

    def wait_for_job(self, response: httpx2.Response) -> httpx2.Response:
        while "X-Job" in response.headers:
            response = self.client.get(response.headers["X-Job"])
        assert "X-Error-Code" not in response.headers, response.text
        return response

    def start_fit(self, sheet_key: str) -> httpx2.Response:
        return self.post(f"/fit/{sheet_key}", data={"model": "auto"})

    def fit_model(self, sheet_key: str) -> None:
        self.model = self.wait_for_job(self.start_fit(sheet_key)).headers["HX-Redirect"]
        self.client.get(self.model).raise_for_status()

    def run_tool(self, tool: str, **fields: object) -> None:
        self.wait_for_job(
            self.post(f"{self.model}/{tool}", data={"confidence": 95, "limit": 5} | fields)
        )


@contextmanager
def start_server(*site: str) -> Iterator[PageClient]:
    options = ["serve", *site, "--no-browser", "--port", "0", "--workspace", "workspace"]
    with subprocess.Popen([*BLASTWISE, *options], stdout=subprocess.PIPE, text=True) as server:
        try:
            page = PageClient(server.stdout.readline().split()[-1].rstrip("/"))
            # A user takes longer than this to choose a file, while the server loads its worker.
            time.sleep(4)
            yield page
        finally:
            server.terminate()
