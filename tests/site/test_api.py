import inspect

import numpy as np
import pandas as pd
import pytest

import blastwise as bw
from blastwise.examples import PIT_CENTRE, simulate_blast_readings
from blastwise.site.example import MONITORED, build_example_receptors
from tests.site.helpers import PPV, save_table

BLAST_OPTION = ["--blast", "512400,6248300"]
COUNTING_PERMIT = """
[ppv]
unit = "mm/s"
quantity = "vector"
limit = 4
counting = { percent = 80 }
cap = 10
"""


def test_year_of_plans_and_adds_from_empty_site(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    build_example_receptors().drop(columns="Limit").to_csv("houses.csv", index=False)
    (tmp_path / "permit.toml").write_text(COUNTING_PERMIT)
    terms = "--receptors houses.csv --limit permit.toml --year-start 01-01 --blasts 12"
    made = cli("init", "site", *terms.split(), "--json")
    assert made.answer["receptors"][-1] == "Hill house"
    random, fired, charges, bounds = np.random.default_rng(3), [], [], {}
    days = pd.date_range("2026-01-05 13:00", periods=12, freq="30D")
    for number, day in enumerate(days):
        plan = cli("plan", "site", *BLAST_OPTION, "--date", day, "--issue", f"B{number}", "--json")
        assert (plan.status, plan.answer["verdict"]) == (0, "go")
        charges.append(plan.answer["max_charge"])
        bounds |= {
            (f"B{number}", row["receptor"]): row["upper"] for row in plan.answer["receptors"]
        }
        week = simulate_blast_readings(
            f"B{number}", day, PIT_CENTRE, charges[-1], random, MONITORED
        ).drop(columns="Airblast (dBL)")
        if number in (6, 7):
            week.loc[1, PPV] = 4.1
        fired.append(week)
        week.to_csv("week.csv", index=False)
        over = (pd.to_numeric(week[PPV], errors="coerce") > 4).any()
        assert cli("add", "site", "week.csv", "--json").status == over

    log = pd.concat(fired, ignore_index=True).assign(
        level=lambda table: pd.to_numeric(table[PPV], errors="coerce")
    )
    for first, last in (("2026-01-01", "2026-12-31"), ("2026-07-01", "2026-07-31")):
        period = log[log["Date"].str[:10].between(first, last)]
        output = cli("check", "site", "--from", first, "--to", last, "--json").answer
        over = int((period["level"] > 4).sum())
        assert [output[key] for key in ("blasts", "exceeds", "passes")] == [
            period["Blast ID"].nunique(),
            over,
            len(period) - over,
        ]
        so_far = log[(log["Date"].str[:10] <= last) & (log["level"] > 4)]
        assert output["counting"]["ppv"]["exceedances"] == so_far["Blast ID"].nunique()
        assert [row["readings"] for row in output["receptors"]] == [len(period) // 4] * 4 + [0]
    assert all(later <= 2 * max(charges[:number]) for number, later in enumerate(charges) if number)
    assert charges[8] < charges[7] <= charges[6]
    assert charges[8] < 0.8 * charges[6]

    measured = log.dropna(subset="level")
    held = [
        level <= bounds[blast, monitor]
        for blast, monitor, level in measured[["Blast ID", "Monitor", "level"]].to_numpy()
    ]
    record = bw.Site("site").track_record().readings.query("censoring == 0")
    assert record["held"].tolist() == held


def test_site_is_accepted_as_model(cli, fitted_site, tmp_path):
    max_charge = fitted_site.plan(PIT_CENTRE).max_charge
    alone = bw.charge_limit(
        bw.load(fitted_site.folder),
        receptors=build_example_receptors(),
        limit="5mm/s",
        blast=PIT_CENTRE,
    )
    assert (
        cli("charge", fitted_site.folder, *BLAST_OPTION, "--json").answer["max_charge"]
        == max_charge
        == alone.max_charge
    )
    assert [
        cli("plan", fitted_site.folder, *BLAST_OPTION, "--charge", max_charge + more).status
        for more in (0, 1)
    ] == [
        0,
        1,
    ]
    for command in (
        ["charge", "--table"],
        ["charge", "--distance", 400],
        ["predict", "--set", "charge=9", "distance=300"],
        ["map", "--cells", 10, "-o", tmp_path / "map.svg"],
    ):
        assert cli(command[0], fitted_site.folder, *command[1:]).status == 0
    assert cli("check", fitted_site.folder, "-o", fitted_site.folder / "readings.csv").status == 2


def test_reports_escape_site_name_and_have_unique_file_names(tmp_path, weeks):
    name = '"</style><b>Pit'
    site = bw.Site.create(
        tmp_path / "site",
        receptors=build_example_receptors(),
        limit="5mm/s",
        name=name,
        author="A & B",
    )
    site.add(pd.concat(weeks[:2]))
    results = [
        site.plan(PIT_CENTRE, 20),
        site.plan(PIT_CENTRE, 30),
        site.check(),
        site.check("2026-01-20", "2026-01-31"),
        site.estimate("B1", at="Hill house"),
    ]
    paths = {bw.export(result, tmp_path / "reports") for result in results}
    assert len(paths) == len(results)
    for page in (path.read_text("utf-8") for path in paths):
        assert ("<b>" in page, ">A &amp; B<" in page, "Hill house" in page) == (False, True, True)


@pytest.mark.parametrize(
    ("method", "keyword"),
    [
        ("create", "encoding"),
        ("add", "sheet"),
        ("question", "distance"),
        ("plan", "holes"),
        ("retime", "date"),
    ],
)
def test_signature_lists_forwarded_keywords(method, keyword):
    parameters = inspect.signature(getattr(bw.Site, method)).parameters
    assert keyword in parameters
    assert all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters.values())


def test_add_and_estimate_print_key_figures(cli, fitted_site, weeks, tmp_path):
    path = save_table(weeks[5].assign(**{PPV: 4.25}), tmp_path / "week.csv")
    added = cli("add", fitted_site.folder, path, "--dry-run")
    assert all(text in added.out for text in ("4 corrected", "Exceeds", "4.25", "need --accept."))
    assert "4 corrected" in fitted_site.add(path, dry_run=True)._repr_html_()
    estimate = cli("estimate", fitted_site.folder, "--blast-id", "B3", "--at", "Hill house")
    assert all(text in estimate.out for text in ("55 kg", "743 m", "under the permit's limit of 5"))
