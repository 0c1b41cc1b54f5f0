"""The ``limits`` command."""

from blastwise import load_limit
from blastwise.limits import load_builtin_limits


def test_lists_rules_and_prints_one_as_permit(cli, tmp_path):
    listed = cli("limits").out
    assert all(name in listed for name in load_builtin_limits())
    assert "5 mm/s for 95% of blasts a year, and never over 10 mm/s" in listed
    assert [rule["name"] for rule in cli("limits", "--json").answer["limits"]] == [
        *load_builtin_limits()
    ]
    (tmp_path / "mine.toml").write_text(cli("limits", "OSMRE").out, encoding="utf-8")
    assert load_limit(tmp_path / "mine.toml").ppv == load_limit("osmre").ppv
    assert cli("limits", "nothing").codes == ["unknown-limit"]
