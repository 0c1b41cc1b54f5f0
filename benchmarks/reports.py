"""Times the PDF of every report, and of a return of 1,000 readings, on synthetic sites.

Usage: python benchmarks/reports.py [OUTPUT_DIRECTORY]
A time is that from the result to the PDF's bytes, in a process that has made one report already.
The PDFs are kept if a directory is given. The letterhead and the receptors have long and non-Latin
names and markup, so that the pages show how those print.
"""

import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from common import describe_hardware, print_table

import blastwise as bw
from blastwise.examples import PIT_CENTRE, backbreak_records, simulate_blast_readings
from blastwise.report.export import render_file_content
from blastwise.site.example import (
    MONITORED,
    NEXT_WALL_CORNERS,
    WALL_BENCH,
    build_example_receptors,
)

TARGET_SECONDS, LARGE_TARGET_SECONDS = 3, 15
LARGE_RETURN = "return-1000"
NAMES = {
    "Farmhouse": "Жилой дом Кузнецовых",
    "School": "青山镇中心小学",
    "Church": "مسجد النور الكبير",
    "Village": "<b>Old Mill</b> & cottages at the north end of Higher Trewoon Lane, St Austell",
}
LOGO = (
    '<svg xmlns="http://www.w3.org/2000/svg" width="120" height="60">'
    '<path d="M0 60 40 0l30 40 15-15 35 35z" fill="#0072b2"/></svg>'
)


def create_site(directory: Path, blast_count: int) -> tuple[bw.Site, pd.DataFrame]:
    """Return a site without records, and synthetic readings of weekly blasts for it."""
    random = np.random.default_rng(0)
    readings = pd.concat(
        simulate_blast_readings(
            f"B{index + 1:03}",
            day,
            np.round(PIT_CENTRE + random.uniform(-90, 90, 2)),
            round(random.uniform(20, 60)),
            random,
            MONITORED,
        )
        for index, day in enumerate(
            pd.date_range("2021-01-04 13:00", periods=blast_count, freq="7D")
        )
    )
    logo = directory / "logo.svg"
    logo.write_text(LOGO, encoding="utf-8")
    site = bw.Site.create(
        directory / f"site-{blast_count}",
        receptors=build_example_receptors().replace(NAMES),
        limit="as2187-sensitive",
        airblast_limit="118dB",
        year_start="01-01",
        name="Synthetic quarry, Карьер «Северный»",
        client="شركة المحاجر <i>Holdings</i> 矿业集团",
        author="Blasting & monitoring department",
        revision="B",
        permit_reference="EPL 20417/14",
        logo=logo,
    )
    instruments = [
        {"serial": f"SYN{index}", "monitor": name, "calibration_date": "2020-11-16"}
        for index, name in enumerate(NAMES.values(), 101)
    ]
    site.update_settings({"instruments": instruments})
    return site, readings.replace(NAMES)


def build_waveform() -> pd.DataFrame:
    """Return two seconds of decaying sines on three axes."""
    times = np.arange(2048) / 1024
    axes = {"Tran": 12, "Vert": 27, "Long": 18}
    return pd.DataFrame(
        {"Time (s)": times}
        | {
            f"{axis} (mm/s)": 40 * times * np.exp(-5 * times) * np.sin(2 * np.pi * hertz * times)
            for axis, hertz in axes.items()
        }
    )


def iter_results(directory: Path) -> Iterator[tuple[str, object, dict]]:
    """Yield each report's name, its result and the options of its presenter."""
    site, readings = create_site(directory, 26)
    shot = {"blast": tuple(PIT_CENTRE), "date": "2021-07-05"}
    letterhead = {"letterhead": site.load_snapshot().letterhead}
    yield "starting-model", site.model(), letterhead
    yield "startup", site.plan_startup("5kg", **shot), {}
    site.add(readings[:-4])
    site.plan(tuple(PIT_CENTRE), "70kg", "2021-06-28", issue="B026")
    site.add(readings[-4:].assign(**{readings.filter(like="harge").columns[0]: 70}))
    row = int(site.check().list_exceedances()["row"].iloc[0])
    site.explain_exceedance(row, cause="Stemming ejected <b>early</b>", action="Забойка увеличена")
    yield "return", site.check(), {}
    yield "check", bw.check(readings, "din4150-sensitive"), {}
    yield "plan", site.plan(charge="30kg", **shot), {}
    yield "charge", site.question(**shot).charge_limit(), {}
    yield "charge-table", site.question(listed=False).charge_table(), {}
    yield "estimate", site.estimate("B012", at="Hill house"), {}
    yield "fit", site.model(), letterhead
    yield "fit-backbreak", bw.fit(backbreak_records(), model="linear"), {}
    corners = pd.DataFrame(np.add(PIT_CENTRE, NEXT_WALL_CORNERS), columns=["X (m)", "Y (m)"])
    designs = site.design(outline=corners, date=shot["date"], **WALL_BENCH)
    yield "design", designs, {}
    yield "holes", designs.holes, letterhead
    yield "plan-holes", site.plan(holes=designs.holes, date=shot["date"]), {}
    yield "retime", site.retime(designs.holes, date=shot["date"]), {}
    waveform = bw.read_waveform(build_waveform())
    yield "waveform", waveform, {"limit": "din4150-sensitive", **letterhead}
    site, readings = create_site(directory, 250)
    site.add(readings)
    yield LARGE_RETURN, site.check(), {}


def main() -> None:
    """Print the time of each PDF against its target."""
    rows = {}
    with tempfile.TemporaryDirectory() as directory:
        output_directory = Path(sys.argv[1] if sys.argv[1:] else directory)
        output_directory.mkdir(parents=True, exist_ok=True)
        for name, result, options in iter_results(Path(directory)):
            path = output_directory / f"{name}.pdf"
            if not rows:
                start = time.perf_counter()
                render_file_content(result, path, **options)
                rows["first report, with imports"] = (
                    time.perf_counter() - start,
                    np.nan,
                    TARGET_SECONDS,
                )
            start, cpu_start = time.perf_counter(), time.process_time()
            content = render_file_content(result, path, **options)
            target = LARGE_TARGET_SECONDS if name == LARGE_RETURN else TARGET_SECONDS
            rows[name] = (time.perf_counter() - start, time.process_time() - cpu_start, target)
            path.write_bytes(content)
    table = pd.DataFrame(rows.values(), list(rows), ["seconds", "CPU seconds", "target"])
    print_table(
        f"PDFs ({describe_hardware()})", table.assign(met=table["seconds"] < table["target"])
    )


if __name__ == "__main__":
    main()
