"""Every feature through Python, the command line and the web page, on new synthetic records.

Usage: python benchmarks/everyday.py [targets] [features] [processes] [redraw] [scale] [studies]

Peak memory is read from /proc, so this needs Linux. The targets' real files need BLASTWISE_DATA.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
from common import DATA, describe_hardware, measure_seconds, print_table
from interfaces import PageClient, start_server
from retiming import build_pattern
from waveforms import simulate_export

import blastwise as bw
from blastwise.examples import PIT_CENTRE, backbreak_records, vibration_records
from blastwise.report.fit import fit_report
from blastwise.web.workspace import OPENED_SITE_KEY

RNG = np.random.default_rng()
PIT = dict(zip(("blast_x", "blast_y"), PIT_CENTRE, strict=True))
PATTERN = {"burden": 3.9, "spacing": 5, "hole_length": 13.4, "stemming": 4.5}
PATTERN |= {"powder_factor": 0.41, "specific_drilling": 0.057}
BLAST = "--blast {:.0f},{:.0f}".format(*PIT_CENTRE)
PERIOD = ("2026-01-01", "2026-12-31")
COMMAND_SCRIPT = """
import atexit, pathlib
from blastwise.cli import main
atexit.register(lambda: print(pathlib.Path("/proc/self/status").read_text()))
main()
"""
REQUEST_NUMBERS = count()
"""A unique field in a request bypasses the page's result cache."""
type Action = Callable[[], object] | None


def measure_command(line: str, **environment: str) -> dict[str, float]:
    """Return a command's wall time and peak memory. It may find a limit exceeded, but not fail."""
    start = time.perf_counter()
    process = subprocess.run(
        [sys.executable, "-c", COMMAND_SCRIPT, *shlex.split(line)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    seconds = time.perf_counter() - start
    assert process.returncode in (0, 1, 3) and "Traceback" not in process.stderr, process.stderr
    return {"seconds": seconds, "MB": int(process.stdout.rpartition("VmHWM:")[2].split()[0]) / 1024}


def measure_relative_to_pandas(lines: list[str], **environment: str) -> dict[str, float]:
    """Return the median time of ``lines`` over that of importing pandas, and their peak memory.

    The two processes alternate, because the machine's speed drifts.
    """
    command = [sys.executable, "-c", "import pandas"]
    runs = pd.DataFrame(
        measure_command(line, **environment)
        | {"pandas": measure_seconds(lambda: subprocess.run(command, check=True))}
        for line in lines
    )
    return {
        "ratio": (runs["seconds"] / runs["pandas"]).median(),
        "seconds": runs["seconds"].median(),
        "peak MB": runs["MB"].max(),
    }


class TimingTable:
    """The seconds of one run by feature and interface, and each command's peak memory."""

    def __init__(self) -> None:
        self.rows: dict[str, dict[str, float]] = {}

    def measure_feature(self, feature: str, python: Action, line: str | None, page: Action) -> None:
        """Time each interface that is not None, in the order of the arguments."""
        row = self.rows[feature] = {}
        if python:
            row["Python"] = measure_seconds(python)
        if line:
            row["command"], row["command MB"] = measure_command(line).values()
        if page:
            row["page"] = measure_seconds(page)

    def to_frame(self) -> pd.DataFrame:
        columns = ["Python", "command", "page", "command MB"]
        return pd.DataFrame(self.rows.values(), list(self.rows), columns)


def write_records(rows: int) -> None:
    seed = int(RNG.integers(1e9))
    vibration_records(seed, rows // 5).to_csv("vibration.csv", index=False)
    backbreak_records(seed, rows).to_csv("backbreak.csv", index=False)


def write_receptors(houses: int) -> pd.DataFrame:
    bearing, distance = RNG.uniform(0, 2 * np.pi, houses), RNG.uniform(450, 1500, houses)
    east, north = (
        PIT_CENTRE[0] + distance * np.sin(bearing),
        PIT_CENTRE[1] + distance * np.cos(bearing),
    )
    table = pd.DataFrame({"monitor_x": east.round(), "monitor_y": north.round()})
    table.insert(0, "monitor", [f"House {number}" for number in range(houses)])
    table.to_csv("receptors.csv", index=False)
    return table


def time_model_features(rows: int, page: PageClient) -> pd.DataFrame:
    write_records(rows)
    houses = write_receptors(rows // 10)
    grid_fields = {"header": list(houses), "cell": houses.astype(str).to_numpy().ravel().tolist()}
    position_fields = {f"set:{name}": value for name, value in PIT.items()}
    shot = {"set:charge": 80, "set:distance": 500}
    timings, state = TimingTable(), {}

    def fit_model(file):
        state["model"] = bw.fit(file)

    records, sheet_key = bw.read_records("vibration.csv"), page.upload_records("vibration.csv")
    timings.measure_feature(
        "read",
        lambda: bw.read_records("vibration.csv").problems,
        "inspect vibration.csv",
        lambda: page.upload_records("vibration.csv"),
    )
    timings.measure_feature(
        "fit vibration",
        lambda: fit_model("vibration.csv"),
        "fit vibration.csv -o ground",
        lambda: page.fit_model(sheet_key),
    )
    vibration_model = state["model"]
    timings.measure_feature(
        "report",
        lambda: fit_report(vibration_model),
        None,
        lambda: page.client.get(f"{page.model}/files/report.html").raise_for_status(),
    )
    timings.measure_feature(
        "predict a file",
        lambda: vibration_model.predict("vibration.csv"),
        "predict ground vibration.csv",
        None,
    )
    timings.measure_feature(
        "charge",
        lambda: bw.charge_limit(vibration_model, distance=500, limit=5),
        "charge ground --distance 500 --limit 5",
        lambda: page.run_tool("shot", **shot),
    )
    timings.measure_feature(
        "charge, counting permit",
        lambda: bw.charge_limit(vibration_model, distance=500, limit="as2187-sensitive"),
        "charge ground --distance 500 --limit as2187-sensitive",
        lambda: page.run_tool("shot", **shot, rule="as2187-sensitive"),
    )
    timings.measure_feature(
        "charge, a receptor for every ten rows",
        lambda: bw.charge_limit(vibration_model, receptors="receptors.csv", limit=5, settings=PIT),
        f"charge ground --receptors receptors.csv --limit 5 {BLAST}",
        lambda: page.run_tool("receptors", **grid_fields, **position_fields),
    )
    timings.measure_feature(
        "charge table",
        lambda: bw.charge_table(vibration_model, 5),
        "charge ground --table --limit 5",
        lambda: page.run_tool("table"),
    )
    timings.measure_feature(
        "map",
        lambda: bw.site_map(vibration_model, limit=5),
        "map ground --limit 5",
        lambda: page.run_tool("map"),
    )
    timings.measure_feature(
        "check",
        lambda: bw.check(records, "din4150-dwelling"),
        "check vibration.csv --limit din4150-dwelling",
        lambda: page.run_tool("check", records=sheet_key, rule="din4150-dwelling"),
    )
    sheet_key = page.upload_records("backbreak.csv")
    job_url = page.start_fit(sheet_key).headers.get("X-Job")
    timings.measure_feature(
        "charge, while a fit runs", None, None, lambda: page.run_tool("shot", **shot)
    )
    if job_url:
        page.post(f"{job_url}/cancel")
    time.sleep(3)
    timings.measure_feature(
        "fit backbreak",
        lambda: fit_model("backbreak.csv"),
        "fit backbreak.csv -o wall",
        lambda: page.fit_model(sheet_key),
    )
    backbreak_model = state["model"]
    timings.measure_feature(
        "predict a blast",
        lambda: backbreak_model.predict(PATTERN),
        "predict wall --set " + " ".join(f"{name}={value}" for name, value in PATTERN.items()),
        lambda: page.run_tool(
            "forecast", **{f"set:{name}": value for name, value in PATTERN.items()}
        ),
    )
    timings.measure_feature(
        "design",
        lambda: bw.design(backbreak_model, 3),
        "design wall --max-backbreak 3",
        lambda: page.run_tool("design", max_backbreak=3, limit=""),
    )
    return timings.to_frame()


def time_features() -> None:
    """Print the time of every feature at the usual size, and at ten times that."""
    with start_server() as page:
        sizes = {f"{rows} rows": time_model_features(rows, page) for rows in (250, 2500)}
    print_table("Seconds with a file of records", pd.concat(sizes, axis=1))
    sizes = {f"{rows} readings": time_site_features(rows) for rows in (1000, 10_000)}
    print_table("Seconds at a site", pd.concat(sizes, axis=1))
    measure_command("example planning")
    sizes = {f"size {size}": time_planning_features(size) for size in (1, 10)}
    print_table("Seconds to start a site, and to lay out a blast", pd.concat(sizes, axis=1))


def time_targets() -> None:
    """Print each command that has a speed target, as a multiple of `import pandas`."""
    results = {}
    for rows, target, repeats in ((1000, 4, 5), (10_000, 8, 3)):
        name = f"target-{rows}"
        _, blasts = create_site(name, rows, repeats)
        lines = [f"add {name} {blast}.csv" for blast in blasts]
        results[f"add, {rows:,} readings"] = {"target": target} | measure_relative_to_pandas(lines)
    for name, path, target in (
        ("quarry.csv", DATA.parent / "cases" / "files" / "quarry.csv", 4),
        ("Erzberg", DATA / "erzberg" / "readings.csv", 12),
    ):
        lines = [shlex.join(["fit", str(path), "-o", "fitted"])] * 5
        results[f"fit, {name}"] = {"target": target} | measure_relative_to_pandas(lines)
    write_records(234)
    for name, target in (("first backbreak fit", 20), ("second backbreak fit", np.nan)):
        results[name] = {"target": target} | measure_relative_to_pandas(
            ["fit backbreak.csv -o fitted"], NUMBA_CACHE_DIR="empty-cache"
        )
    print_table("Targets, in times `import pandas`", pd.DataFrame(results).T)


def time_processes() -> None:
    """Print the time of the other everyday commands relative to that of `import pandas`."""
    measure_command("example demo")
    measure_command("fit demo/vibration.csv -o ground")
    create_site("busy", 1000, 0)
    lines = {
        "predict": "predict ground --set charge=80 distance=500",
        "charge": "charge ground --distance 500 --limit 5",
        "plan, example": f"plan demo/quarry {BLAST} --charge 5",
        "plan, 1,000 readings": f"plan busy {BLAST} --charge 5",
    }
    results = {name: measure_relative_to_pandas([line] * 7) for name, line in lines.items()}
    print_table("Times `import pandas`", pd.DataFrame(results).T)


def create_site(name: str, rows: int, later_count: int) -> tuple[bw.Site, list[str]]:
    """Return a site with PPV and airblast readings, 20 receptors and a counting permit.

    The second value has the ids of ``later_count`` later blasts, each in a CSV file of that name.
    """
    log = vibration_records(int(RNG.integers(1e9)), rows // 5 + later_count)
    later_blasts = list(log["Blast ID"].unique()[rows // 5 :])
    for blast in later_blasts:
        log[log["Blast ID"] == blast].to_csv(f"{blast}.csv", index=False)
    options = {"receptors": write_receptors(20), "limit": "as2187-sensitive", "units": "metric"}
    site = bw.Site.create(name, **options)
    site.add(log[~log["Blast ID"].isin(later_blasts)])
    return site, later_blasts


def time_site_features(rows: int) -> pd.DataFrame:
    """Return the times of a site's features. Its drill plan has one hole per ten readings."""
    name = f"site-{rows}"
    site, (first, second, third) = create_site(name, rows, 3)
    holes = build_pattern(5, rows // 50, 17, 42).assign(charge_per_hole=5)
    holes[["hole_x", "hole_y"]] += np.array(PIT_CENTRE) - holes[["hole_x", "hole_y"]].mean()
    bw.write_table(holes, "holes.csv")
    Path("event.TXT").write_text(simulate_export(RNG).format(day=1, hour=12))
    timings = TimingTable()
    with start_server(name) as page:
        site_url = f"/sites/{OPENED_SITE_KEY}"

        def submit_tool(tool: str, **fields: object) -> None:
            page.wait_for_job(
                page.post(f"{site_url}/{tool}", data=fields | {"new": next(REQUEST_NUMBERS)})
            )

        def add_on_page() -> None:
            sheet_key = page.upload_records(f"{third}.csv", site_url)
            page.wait_for_job(page.post(f"/read/{sheet_key}/add", data={"site": OPENED_SITE_KEY}))

        def undo_on_page() -> None:
            page.wait_for_job(page.post(f"{site_url}/undo/{first_revision}"))

        shot = {f"set:{role}": value for role, value in (PIT | {"charge": 5}).items()}
        first_revision = site.list_revisions()[-1].id + 1
        holes_key, waveform_key = (
            page.attach_file("holes", "holes.csv"),
            page.attach_file("waveform", "event.TXT"),
        )
        timings.measure_feature(
            "add", lambda: site.add(f"{first}.csv"), f"add {name} {second}.csv", add_on_page
        )
        timings.measure_feature(
            "plan",
            lambda: site.plan(PIT_CENTRE),
            f"plan {name} {BLAST} --charge 5",
            lambda: submit_tool("plan", **shot),
        )
        timings.measure_feature(
            "plan as a PDF",
            lambda: bw.export(site.plan(PIT_CENTRE, 5), "plan.pdf"),
            f"plan {name} {BLAST} --charge 5 -o plan.pdf",
            lambda: submit_tool("plan/files/pdf", **shot),
        )
        timings.measure_feature(
            "return as a PDF",
            lambda: bw.export(site.check(*PERIOD), "return.pdf"),
            "check {} --from {} --to {} -o return.pdf".format(name, *PERIOD),
            lambda: submit_tool("return/files/pdf", start=PERIOD[0], end=PERIOD[1]),
        )
        timings.measure_feature(
            "read a drill plan", lambda: bw.read_holes("holes.csv"), "holes holes.csv", None
        )
        timings.measure_feature("check", site.check, f"check {name}", lambda: submit_tool("return"))
        timings.measure_feature(
            "estimate",
            lambda: site.estimate(third, at="House 1"),
            f"estimate {name} --blast-id {third} --at 'House 1'",
            lambda: submit_tool("complaint", blast_id=f"|{third}", at="House 1"),
        )
        timings.measure_feature(
            "plan a drill plan",
            lambda: site.plan(holes="holes.csv"),
            f"plan {name} --holes holes.csv",
            lambda: submit_tool("holes", holes=holes_key),
        )
        timings.measure_feature(
            "retime",
            lambda: site.retime("holes.csv"),
            f"retime {name} --holes holes.csv",
            lambda: submit_tool("retime", holes=holes_key),
        )
        timings.measure_feature(
            "map",
            lambda: site.question().site_map(),
            f"map {name}",
            lambda: submit_tool("map", mapped="receptors"),
        )
        timings.measure_feature(
            "waveform",
            lambda: bw.check(bw.read_waveform("event.TXT"), "din4150-dwelling"),
            "waveform event.TXT --limit din4150-dwelling",
            lambda: submit_tool("waveform", waveform=waveform_key),
        )
        timings.measure_feature(
            "history",
            site.list_revisions,
            f"history {name}",
            lambda: page.client.get(f"{site_url}/history").raise_for_status(),
        )
        timings.measure_feature("undo", site.undo, f"undo {name}", undo_on_page)
        timings.measure_feature(
            "issue",
            lambda: site.plan(PIT_CENTRE, 5, issue="N1"),
            f"plan {name} {BLAST} --charge 5 --issue N2",
            lambda: submit_tool("plan/issue", issue="N3", **shot),
        )
        timings.measure_feature(
            "cancel",
            lambda: site.cancel("N1"),
            f"cancel {name} --blast-id N2",
            lambda: submit_tool("cancel", blast="N3"),
        )
    return timings.to_frame()


def time_planning_features(size: int) -> pd.DataFrame:
    """Return the times for 20 receptors and a block of 12 m by 40 m, each times ``size``."""
    write_receptors(20 * size)
    name, timings = f"new-{size}", TimingTable()
    timings.measure_feature(
        "init",
        lambda: bw.Site.create(name, receptors="receptors.csv", limit="5mm/s"),
        f"init other-{name} --receptors receptors.csv --limit 5mm/s",
        None,
    )
    timings.measure_feature(
        "startup",
        lambda: bw.Site(name).plan_startup("5kg", blast=PIT_CENTRE, charge="80kg"),
        f"startup {name} {BLAST} --smallest-charge 5kg --charge 80kg",
        None,
    )
    half_length = 20 * size * RNG.uniform(0.9, 1.1)
    corners = PIT_CENTRE + np.array([(-1, 0), (1, 0), (1, -1), (-1, -1)]) * (half_length, 12)
    pd.DataFrame(corners, columns=["Easting (m)", "Northing (m)"]).to_csv("block.csv", index=False)
    site = bw.Site("planning/quarry")
    fields = {"max_backbreak": "2m", "trim": "presplit", "outline": json.dumps(corners.tolist())}
    with start_server("planning/quarry") as page:
        timings.measure_feature(
            "design with an outline",
            lambda: site.design("2m", outline="block.csv", trim=bw.Trim(presplit=True)),
            "design planning/quarry --max-backbreak 2m --presplit --outline block.csv",
            lambda: page.wait_for_job(page.post(f"/sites/{OPENED_SITE_KEY}/wall", data=fields)),
        )
    return timings.to_frame()


REDRAW = """async (charge) => {
  const input = document.querySelector("[name='set:charge']");
  const shown = new Promise((resolve) => {
    new MutationObserver(resolve).observe(document.querySelector("#result"), { childList: true });
  });
  const start = performance.now();
  input.value = charge;
  input.dispatchEvent(new Event("input", { bubbles: true }));
  await shown;
  await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  return performance.now() - start;
}"""


def time_redraw() -> None:
    """Print the latency from a changed charge to the frame with its result, in Chromium."""
    from playwright.sync_api import sync_playwright

    write_records(250)
    times = {}
    with start_server() as page, sync_playwright() as playwright:
        site = page.wait_for_job(page.post("/example/site")).headers["HX-Redirect"]
        page.fit_model(page.upload_records("vibration.csv"))
        page.post(f"{page.model}/shot/keep", data={"limit": 5})
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        for name, path in (
            ("a site's plan", f"{site}/plan"),
            ("a model's shot", f"{page.model}/shot"),
        ):
            tab.goto(str(page.client.base_url.join(path)))
            tab.wait_for_selector("#max-charge")
            durations = [tab.evaluate(REDRAW, charge) for charge in range(20, 60)]
            times[name] = {"median": np.median(durations), "90%": np.quantile(durations, 0.9)}
    print_table("Milliseconds to redraw", pd.DataFrame(times).T)


def time_large_inputs() -> None:
    write_records(250)
    results = {
        "first fit, compiling": measure_command(
            "fit backbreak.csv", NUMBA_CACHE_DIR=str(Path("cache").resolve())
        )
    }
    for rows in (1000, 10_000):
        write_records(rows)
        for name, output_directory in (("vibration", "ground"), ("backbreak", "wall")):
            results[f"fit {rows:,} {name} rows"] = measure_command(
                f"fit {name}.csv -o {output_directory}"
            )
    planned = {
        "charge": RNG.uniform(20, 200, 10**6),
        "distance": RNG.uniform(200, 900, 10**6),
    }
    patterns = backbreak_records(1, 10**6).iloc[:, 1:-1]
    measure_command("example demo")
    for name, table in (("vibration", pd.DataFrame(planned).round(1)), ("backbreak", patterns)):
        table.to_csv("planned.csv", index=False)
        measure_command(f"fit demo/{name}.csv -o {name}")
        title = f"1,000,000 {name} forecasts to a file"
        results[title] = measure_command(f"predict {name} planned.csv -o out.csv")
        copy = measure_seconds(lambda: pd.read_csv("out.csv").to_csv("copy.csv", index=False))
        results[f"{title}: pandas reads and writes it"] = {"seconds": copy}
    write_receptors(2000)
    results["map of 2,000 receptors"] = measure_command(
        "map vibration --receptors receptors.csv --limit 5"
    )
    print_table("Commands at scale", pd.DataFrame(results).T)

    write_records(250)
    vibration_model = bw.fit("vibration.csv", model="site-effects")
    times = {}
    for receptor_count, limit in ((1000, "5"), (1000, "as2187-sensitive")):
        houses = write_receptors(receptor_count)
        options = {"receptors": houses, "limit": limit, "settings": PIT}
        times[f"{receptor_count:,} receptors under {limit}"] = measure_seconds(
            lambda options=options: bw.charge_limit(vibration_model, **options), 3
        )
    times["500 x 500 map"] = measure_seconds(
        lambda: bw.site_map(vibration_model, limit=5, cells=500), 3
    )
    times["500 x 500 map, 5 receptors"] = measure_seconds(
        lambda: bw.site_map(vibration_model, limit=5, cells=500, receptors=houses[:5]), 3
    )
    for rows in (10_000, 100_000):
        pd.concat([vibration_records(seed, 2000) for seed in range(rows // 10_000)]).to_csv(
            "large.csv", index=False
        )
        times[f"read {rows:,} rows"] = measure_seconds(
            lambda: bw.read_records("large.csv").table, 3
        )
    times["pandas.read_csv, 100,000 rows"] = measure_seconds(lambda: pd.read_csv("large.csv"), 3)
    print_table("Seconds in Python", pd.Series(times))


def time_studies() -> None:
    write_records(234)
    lines = [
        f"study {name} {name}.csv{quick}"
        for name in ("backbreak", "vibration")
        for quick in (" --quick", "")
    ]
    print_table(
        "Studies",
        pd.DataFrame(
            {line: measure_command(f"{line} -o study{index}") for index, line in enumerate(lines)}
        ).T,
    )


PARTS = {
    "targets": time_targets,
    "features": time_features,
    "processes": time_processes,
    "redraw": time_redraw,
    "scale": time_large_inputs,
    "studies": time_studies,
}


if __name__ == "__main__":
    print(describe_hardware())
    with tempfile.TemporaryDirectory() as temporary_directory, chdir(temporary_directory):
        write_records(50)
        measure_command("fit backbreak.csv")
        for name, run_part in PARTS.items():
            if name in sys.argv[1:] or not sys.argv[1:]:
                run_part()
