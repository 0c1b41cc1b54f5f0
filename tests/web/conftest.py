"""One in-process server serves these tests. `user` tests its handlers over HTTP, `tab` tests the
page's script in Chromium, and `client` calls an application of its own without a socket."""

import multiprocessing
import os
import shutil
import socket
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright
from starlette.testclient import TestClient

import blastwise as bw
from blastwise.examples import PIT_CENTRE, simulate_blast_readings, write_examples
from blastwise.forecasting.model_file import serialize_model
from blastwise.site.example import MONITORED, build_example_receptors, write_example_site
from blastwise.web import context, jobs
from blastwise.web.app import create_app
from tests.web.clients import BASE_URL, PERMIT_TEMPLATE, VIEWPORT, BrowserTab, PageClient

BROWSER_TIMEOUT_MS = 15_000
CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    # Software GPU emulation would take most of the run time.
    "--disable-gpu",
    "--disable-gpu-rasterization",
    "--disable-software-rasterizer",
    "--no-pings",
    # The browser's toolbar is not rendered, and one renderer serves every navigation.
    "--kiosk",
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,InitialWebUI,PaintHolding,"
    "RenderDocument,BackForwardCache,OptimizationHints,Translate,MediaRouter,"
    "SpareRendererForSitePerProcess,AutofillServerCommunication",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
LATENCY_SCRIPT = """
const originalFetch = window.fetch;
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
window.fetch = async (url, options) => {
  const latency = Number(sessionStorage.latency ?? 0);
  // A keepalive request must leave before the page unloads, so only its response is delayed.
  if (latency && !options.keepalive) await sleep(latency);
  const response = await originalFetch(url, options);
  if (latency) await sleep(latency);
  return response;
};
"""
# An animation would be rendered at 60 frames per second for as long as a test waits.
NO_ANIMATION_SCRIPT = """
const styles = new CSSStyleSheet();
styles.replaceSync("progress { visibility: hidden } * { transition: none !important }");
document.adoptedStyleSheets = [styles];
"""


class ThreadWorker:
    """Replaces the worker process, which takes seconds to start; test_jobs.py tests the real one.

    Tasks wait until `can_run` is set.
    """

    can_run = threading.Event()

    def __init__(self):
        self.connection, self.child_connection = multiprocessing.Pipe()
        self.send = self.child_connection.send
        self.is_stopped = False
        self.process = threading.Thread(target=jobs.process_tasks, args=(self,), daemon=True)
        self.process.start()

    def recv(self):
        task = self.child_connection.recv()
        self.can_run.wait()
        if self.is_stopped:
            self.child_connection.close()
            raise EOFError
        return task

    def stop(self):
        self.is_stopped = True
        self.connection.send(None)


@pytest.fixture(scope="session")
def examples(tmp_path_factory):
    return write_examples(tmp_path_factory.mktemp("examples"))


@pytest.fixture(scope="session")
def models(examples):
    return {
        "vibration": bw.fit(examples["vibration"], model="usbm"),
        "backbreak": bw.fit(examples["backbreak"], model="linear"),
    }


@pytest.fixture(scope="session")
def example_site(tmp_path_factory):
    return write_example_site(tmp_path_factory.mktemp("site"))


@pytest.fixture(scope="session")
def small_site_directory(tmp_path_factory):
    random = np.random.default_rng(1)
    days = pd.date_range("2026-01-19 13:00", periods=3, freq="7D")
    weeks = [
        simulate_blast_readings(f"B{index}", day, PIT_CENTRE, 40 + 5 * index, random, MONITORED)
        for index, day in enumerate(days, start=1)
    ]
    site = bw.Site.create(
        tmp_path_factory.mktemp("small") / "site",
        receptors=build_example_receptors(),
        limit="5mm/s",
        name="Small quarry",
    )
    site.add(pd.concat(weeks).drop(columns="Airblast (dBL)"))
    return site.folder


@pytest.fixture(scope="session")
def waveform_csv():
    """A waveform of 4 mm/s at 16 Hz."""
    times = np.arange(1024) / 1024
    channels = {
        f"{name} (mm/s)": amplitude * np.sin(32 * np.pi * times)
        for name, amplitude in (("Tran", 1), ("Vert", 4), ("Long", 1))
    }
    return pd.DataFrame({"Time (s)": times} | channels).to_csv(index=False)


@pytest.fixture
def client(tmp_path):
    app = create_app(tmp_path / "workspace", 8765)
    return TestClient(app, BASE_URL, headers={"Origin": BASE_URL, "HX-Request": "true"})


@pytest.fixture
def model_url(client, models):
    """The URL of a vibration model in the workspace of `client`."""
    files = {"files": ("model.json", serialize_model(models["vibration"]).encode())}
    return client.post("/upload", files=files).headers["HX-Redirect"]


@pytest.fixture
def external_permit(tmp_path):
    """The path of a valid permit outside the workspace."""
    path = tmp_path / "outside.toml"
    path.write_text(PERMIT_TEMPLATE.format(6))
    assert bw.load_limit(path).ppv
    return path


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    """A running server, whose workspace starts as one of release 0.1.0."""
    directory = tmp_path_factory.mktemp("page") / "workspace"
    shutil.copytree(Path(__file__).parent / "workspace-0.1.0", directory)
    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.MonkeyPatch.context() as patch:
        patch.setattr(jobs, "_Worker", ThreadWorker)
        ThreadWorker.can_run.set()
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        port = listener.getsockname()[1]
        app = create_app(directory, port)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, ws="none"))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        yield SimpleNamespace(url=f"http://127.0.0.1:{port}", workspace=app.state.workspace)
        server.should_exit = True
        thread.join()


@pytest.fixture
def release_jobs(server, monkeypatch):
    """Block every job until the test calls this function."""
    monkeypatch.setattr(context, "JOB_WAIT_SECONDS", 0.2)
    ThreadWorker.can_run.clear()
    yield ThreadWorker.can_run.set
    ThreadWorker.can_run.set()


@pytest.fixture
def user(server):
    client = PageClient(server.url)
    yield client
    client.http.close()


@pytest.fixture
def workspace(server):
    return server.workspace


@pytest.fixture
def add_model(workspace, models):
    """Return a function that adds one of `models` to the workspace, and returns its URL."""
    return lambda name: f"/models/{workspace.add_model(models[name], name)}"


@pytest.fixture
def add_site(workspace):
    """Return a function that adds a site, which has a `url` and is removed after the test.

    The site is a copy of `source`, or else is created with `options`.
    """
    keys = []

    def create_site(source=None, **options):
        with workspace.create_site_entry() as (key, directory):
            if source:
                shutil.copytree(source, directory)
            else:
                bw.Site.create(directory, **options)
        keys.append(key)
        site = bw.Site(directory)
        site.url = f"/sites/{key}"
        return site

    yield create_site
    for key in keys:
        workspace.remove_entry("sites", key)


@pytest.fixture
def site(add_site, example_site):
    """A copy of the example site."""
    return add_site(example_site["site"])


@pytest.fixture
def small_site(add_site, small_site_directory):
    """The example's receptors with 12 readings of PPV, which are far cheaper to fit and plan."""
    return add_site(small_site_directory)


@pytest.fixture
def unfitted_site(add_site, tmp_path):
    """A site with a pass and an exceedance. They have no charges, so no change needs a fit."""
    site = add_site(name="Pit", limit="5mm/s")
    week = "Blast,Date,Monitor,PVS (mm/s)\nB1,2026-03-02,Farm,2\nB2,2026-03-09,School,9\n"
    (tmp_path / "week.csv").write_text(week)
    site.add(tmp_path / "week.csv")
    return site


@pytest.fixture(scope="module")
def browser():
    """Chromium. It closes with its module, since Playwright's event loop conflicts with others."""
    path = os.environ.get("BLASTWISE_CHROMIUM") or shutil.which("chromium")
    if not (path := path or shutil.which("chromium-browser")):
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("Chromium was not found: put it on PATH, or set BLASTWISE_CHROMIUM to its executable")
    expect.set_options(timeout=BROWSER_TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS)


@pytest.fixture(scope="module")
def window(browser, server):
    """A page that a module's tests share, because opening one is slow, and its list of errors."""
    browser_context = browser.new_context(viewport=VIEWPORT)
    browser_context.set_default_timeout(BROWSER_TIMEOUT_MS)
    browser_context.add_init_script(LATENCY_SCRIPT + NO_ANIMATION_SCRIPT)
    errors = []

    def on_request(request):
        if not request.url.startswith((server.url + "/", "blob:")):
            errors.append(f"external request: {request.url}")

    def on_dialog(dialog):
        if dialog.type != "confirm":
            errors.append(dialog.message)
        dialog.accept()

    browser_context.on("request", on_request)
    browser_context.on("console", lambda line: line.type == "error" and errors.append(line.text))
    browser_context.on("weberror", lambda error: errors.append(str(error.error)))
    browser_context.on("dialog", on_dialog)
    yield browser_context.new_page(), errors
    browser_context.close()


@pytest.fixture
def tab(window, server):
    """A browser tab. An external request, a console error or an alert fails the test."""
    page, errors = window
    errors.clear()
    tab = BrowserTab(page, server)
    yield tab
    if page.url.startswith(server.url):
        tab.set_latency(0)
    assert errors == []
