"""Times the plan view in Chromium: dragging the shot among 200 receptors, and panning 5,000 holes.

The site is the synthetic example, with a synthetic town and a synthetic drill plan.
"""

import contextlib
import os
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from interfaces import PageClient, start_server
from playwright.sync_api import Page, sync_playwright

import blastwise as bw
from blastwise.examples import PIT_CENTRE
from blastwise.site.example import write_example_site

RECEPTOR_COUNT, HOLE_COUNT, MOVE_COUNT = 200, 5000, 60
SITE_URL = f"/sites/{'0' * 16}"
# A message that is posted from an animation frame is handled after that frame is rendered.
PROBE_SCRIPT = """
window.samples = { mousemove: [], mouseup: [], frame: [] };
for (const type of ["mousemove", "mouseup"]) {
  addEventListener(type, (event) => requestAnimationFrame(() => {
    const channel = new MessageChannel();
    channel.port1.onmessage = () => samples[type].push(performance.now() - event.timeStamp);
    channel.port2.postMessage(null);
  }), true);
}
let lastTime = performance.now();
(function recordFrame() {
  samples.frame.push(performance.now() - lastTime);
  lastTime = performance.now();
  requestAnimationFrame(recordFrame);
})();
"""


def write_inputs() -> None:
    """Write the site ``quarry`` with its receptors, and ``holes.csv``."""
    random = np.random.default_rng(0)
    bearings = random.uniform(0, 2 * np.pi, RECEPTOR_COUNT)
    points = random.uniform(600, 1500, RECEPTOR_COUNT) * np.exp(1j * bearings)
    points = (points + complex(*PIT_CENTRE)).round()
    names = [f"House {number + 1}" for number in range(RECEPTOR_COUNT)]
    houses = pd.DataFrame({"Name": names, "Easting (m)": points.real, "Northing (m)": points.imag})
    bw.Site(write_example_site(".")["site"]).update_settings({"receptors": houses})
    rows, columns = np.divmod(np.arange(HOLE_COUNT), 100)
    holes = {
        "Hole": np.arange(HOLE_COUNT) + 1,
        "X (m)": PIT_CENTRE[0] + 3 * (columns - 50),
        "Y (m)": PIT_CENTRE[1] + 3 * (rows - 25),
        "Charge (kg)": 10,
        "Time (ms)": 9 * np.arange(HOLE_COUNT),
    }
    pd.DataFrame(holes).to_csv("holes.csv", index=False)


def wait_for_verdict(page: Page) -> None:
    page.wait_for_selector("#plan-verdict:is([data-verdict=go], [data-verdict=no-go])")


def measure_drag(page: Page, selector: str, title: str) -> None:
    """Drag from an element's centre, and print the times in ms from each event to its frame."""
    box = page.locator(selector).bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.move(x, y)
    page.evaluate(PROBE_SCRIPT)
    page.mouse.down()
    page.mouse.move(x + 60, y + 30, steps=MOVE_COUNT)
    page.mouse.up()
    release_time = time.perf_counter()
    wait_for_verdict(page)
    verdict_seconds = time.perf_counter() - release_time
    page.wait_for_timeout(500)
    samples = page.evaluate("samples")
    print(title)
    labels = {"mousemove": "move to redraw", "mouseup": "release to redraw", "frame": "frame time"}
    for name, label in labels.items():
        median, high, longest = np.percentile(samples[name], [50, 95, 100])
        print(f"  {label}: median {median:.0f} ms, 95% {high:.0f} ms, longest {longest:.0f} ms")
    if selector != ".plan-map":
        print(f"  release to the planner's verdict: {1000 * verdict_seconds:.0f} ms")


def measure_plan_view(page: Page, client: PageClient) -> None:
    url = f"{str(client.client.base_url).rstrip('/')}{SITE_URL}"
    client.post(f"{SITE_URL}/plan/keep", data={"set:charge": "20", "clearance": "300"})
    page.goto(f"{url}/plan")
    wait_for_verdict(page)
    start_time = time.perf_counter()
    page.wait_for_selector("#area-key:has-text('20 kg')")
    print(f"First verdict to the allowed area: {time.perf_counter() - start_time:.1f} s")
    measure_drag(page, ".plan-mark.shot", f"Dragging the shot, {RECEPTOR_COUNT} receptors")

    client.post(f"{SITE_URL}/holes/keep", data={"holes": client.attach_file("holes", "holes.csv")})
    page.goto(f"{url}/holes")
    wait_for_verdict(page)
    measure_drag(page, ".plan-map", f"Panning {HOLE_COUNT:,} holes")


def main() -> None:
    path = os.environ.get("BLASTWISE_CHROMIUM") or shutil.which("chromium")
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(Path(directory)):
        write_inputs()
        with start_server("quarry") as client, sync_playwright() as playwright:
            flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-gpu"]
            browser = playwright.chromium.launch(executable_path=path, args=flags)
            page = browser.new_page(viewport={"width": 1360, "height": 900})
            page.set_default_timeout(600_000)
            measure_plan_view(page, client)


if __name__ == "__main__":
    main()
