"""The weekly workflow and its races in Firefox. Playwright cannot drive Debian's build, so this
speaks Marionette, the protocol behind geckodriver: length-prefixed JSON messages."""

import base64
import io
import json
import os
import shutil
import socket
import subprocess
import time

import pytest
from pypdf import PdfReader

TIMEOUT_SECONDS = 20
ELEMENT = "element-6066-11e4-a52e-4f735466cecf"
TAB = "\ue004"
IS_LOADED_SCRIPT = "return document.readyState === 'complete'"
LATENCY_SCRIPT = """
const originalFetch = window.fetch;
const delay = (value) => new Promise((resolve) => setTimeout(resolve, 250, value));
window.fetch = (...request) => originalFetch(...request).then(delay);
"""
DROP_SCRIPT = """
const dataTransfer = new DataTransfer();
dataTransfer.items.add(new File([arguments[1]], arguments[0]));
document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
"""
WEEK = "Blast,Monitor,PVS (mm/s)\nB4,School,1.6\nB4,Church,9\n"


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


class Firefox:
    def __init__(self, connection, downloads):
        self.stream = connection.makefile("rwb")
        self.downloads = downloads
        self.read_message()
        self.send_command("NewSession", timeouts={"implicit": 1000 * TIMEOUT_SECONDS})

    def read_message(self):
        size = b""
        while (byte := self.stream.read(1)) not in (b":", b""):
            size += byte
        return json.loads(self.stream.read(int(size)))

    def send_command(self, command, **parameters):
        message = json.dumps([0, 1, f"WebDriver:{command}", parameters]).encode()
        self.stream.write(b"%d:%s" % (len(message), message))
        self.stream.flush()
        _, _, error, result = self.read_message()
        assert error is None, error
        return result

    def find_element(self, path):
        element = self.send_command("FindElement", using="xpath", value=path)["value"][ELEMENT]
        wait_until(lambda: self.send_command("ExecuteScript", script=IS_LOADED_SCRIPT)["value"])
        return element

    def wait_for_text(self, text):
        self.find_element(f"//body[not(@data-busy)]/main[contains(., '{text}')]")

    def click_control(self, text):
        self.send_command(
            "ElementClick", id=self.find_element(f"(//a|//button)[normalize-space()='{text}']")
        )

    def send_keys(self, path, text):
        self.send_command("ElementSendKeys", id=self.find_element(path), text=str(text))

    def drop_file(self, name, content):
        self.find_element("//*[@id='drop']")
        self.send_command("ExecuteScript", script=DROP_SCRIPT, args=[name, content], sandbox=None)

    def add_latency(self):
        self.send_command("ExecuteScript", script=LATENCY_SCRIPT, sandbox=None)

    def read_download(self):
        def list_complete_files():
            return [
                path for path in self.downloads.glob("*.html") if b"</html>" in path.read_bytes()
            ]

        (path,) = wait_until(list_complete_files)
        text = path.read_text("utf-8")
        path.unlink()
        return text


@pytest.fixture
def firefox(tmp_path):
    if not (program := shutil.which("firefox-esr")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("firefox-esr was not found")
    profile, downloads = tmp_path / "profile", tmp_path / "downloads"
    profile.mkdir()
    downloads.mkdir()
    settings = {
        "marionette.port": 0,
        "browser.download.folderList": 2,
        "browser.download.dir": str(downloads),
        "browser.download.alwaysOpenPanel": False,
        # Without DNS, the browser can reach only the local server.
        "network.dns.disabled": True,
        "network.proxy.type": 0,
        # Spare processes and a start page take longer than the test itself.
        "fission.autostart": False,
        "dom.ipc.processPrelaunch.enabled": False,
        "browser.startup.page": 0,
        "browser.newtabpage.enabled": False,
        "browser.newtab.preload": False,
        "browser.tabs.remote.separatePrivilegedContentProcess": False,
        "extensions.webextensions.remote": False,
        "ui.prefersReducedMotion": 1,
        "layout.frame_rate": 10,
    }
    lines = (
        f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in settings.items()
    )
    (profile / "user.js").write_text("".join(lines))
    command = [program, "--headless", "--marionette", "--no-remote", "--profile", profile]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            port_file = profile / "MarionetteActivePort"
            port = wait_until(lambda: port_file.exists() and port_file.read_text())
            with socket.create_connection(
                ("127.0.0.1", int(port)), 2 * TIMEOUT_SECONDS
            ) as connection:
                yield Firefox(connection, downloads)
        finally:
            process.terminate()


def test_weekly_workflow(firefox, server, small_site):
    firefox.send_command("Navigate", url=f"{server.url}{small_site.url}/add")
    firefox.click_control("Receptors and permit")
    firefox.click_control("Add a receptor")
    firefox.add_latency()
    firefox.send_keys("//*[@id='editor']//tbody/tr[last()]//input", "Barn")
    firefox.send_command("Back")
    firefox.click_control("Finish or discard them")
    firefox.wait_for_text("not in force yet")
    firefox.add_latency()
    firefox.send_keys("//*[@id='editor']//tbody/tr[last()]/td[3]/input", f"512400{TAB}6249900")
    firefox.click_control("Continue to plan")
    firefox.wait_for_text("Largest charge per delay")
    assert "Barn" in list(small_site.load_snapshot().receptors.table["receptor"])

    firefox.add_latency()
    firefox.send_keys("//*[@name='set:charge']", 150)
    firefox.click_control("Report")
    assert "No-go: 150 kg per delay is over" in firefox.read_download()

    firefox.click_control("Add readings")
    firefox.drop_file("week.csv", WEEK)
    firefox.wait_for_text("2 rows read")
    firefox.add_latency()
    firefox.send_keys("//*[@name='exclude_rows']", 3)
    firefox.click_control("Add to Small quarry")
    firefox.wait_for_text("Readings: 1 added")
    firefox.click_control("Reports")
    firefox.wait_for_text("13 within the limit")
    document = base64.b64decode(firefox.send_command("Print")["value"])
    text = " ".join(PdfReader(io.BytesIO(document)).pages[0].extract_text().split())
    assert "13 within the limit" in text
    assert "Add readings" not in text
