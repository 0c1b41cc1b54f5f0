import pandas as pd

import blastwise as bw


def test_site_and_command_give_same_plan(cli, houses, build_drill_plan, tmp_path):
    site = bw.Site.create(tmp_path / "quarry", receptors=houses, limit="5mm/s")
    path = bw.write_table(
        build_drill_plan(charge=60).rename(columns={"hole_x": "sx"}), tmp_path / "p.csv"
    )
    arguments = ("plan", site.folder, "--holes", path, "--column", "hole_x=sx")
    plan = site.plan(holes=build_drill_plan(charge=60))
    result = cli(*arguments, "--json", "--issue", "B1", "-o", tmp_path / "table.csv")
    assert (result.status, result.answer["verdict"], result.answer["charge_per_delay"]) == (
        1,
        "no-go",
        120,
    )
    allowed = [item["allowed_charge"] for item in result.answer["holes"]]
    table = pd.read_csv(tmp_path / "table.csv")
    assert allowed == plan.holes["allowed_charge"].tolist() == table["Allowed charge (kg)"].tolist()
    assert "reduce to" in cli(*arguments, "-o", tmp_path / "plan.html").out
    assert "Deck or reduce" in (tmp_path / "plan.html").read_text(encoding="utf-8")
    assert cli(*arguments, "--charge", "50").status == cli(*arguments, "-o", path).status == 2
