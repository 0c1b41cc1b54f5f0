"""Users' permit files."""

import datetime
from pathlib import Path

import pytest

from blastwise import load_limit
from tests.assertions import raises_code

PPV = '[ppv]\nunit = "mm/s"\nquantity = "vector"\n'
FLAT = PPV + "limit = 5\n"
NIGHT = 'by_time = [{ from = "22:00", to = "7:00", limit = 1, cap = 2 }]\n'
COUNTED = FLAT + "counting = { percent = 95 }\ncap = 10\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_windows_encodings(tmp_path, encoding):
    path = tmp_path / "Licence.TOML"
    path.write_text('title = "Carrière São João"\n' + FLAT, encoding=encoding, newline="\r\n")
    limit = load_limit(path)
    assert (limit.name, limit.title) == ("Licence", "Carrière São João")
    assert limit.describe() == "PPV (vector sum) at most 5 mm/s."


@pytest.mark.parametrize(
    ("text", "detail"),
    [
        ("", "needs a [ppv] or an [airblast]"),
        ("ppv = 5", "ppv must be a table"),
        ("title = 5\n" + FLAT, "title must be text"),
        (FLAT + "[airblst]", "airblst is not a key"),
        (FLAT + "caps = 10", "ppv.caps is not a key"),
        (FLAT + "cap = 10", "ppv.cap goes only with counting"),
        (FLAT + "cap = 4\ncounting = { percent = 95 }", "ppv.cap must not be lower"),
        (FLAT + "counting = { percent = 0.95 }", "ppv.counting.percent"),
        (FLAT + "counting = { percent = 95, of = 10 }", "ppv.counting.of"),
        (FLAT + "counting = { within = 10, of = 9 }", "ppv.counting needs whole"),
        (FLAT + 'distance_unit = "m"', "ppv.distance_unit"),
        (FLAT + "by_frequency = []", "exactly one of"),
        (FLAT.replace("mm/s", "dB"), "ppv.unit"),
        (FLAT.replace('quantity = "vector"', ""), "ppv.quantity"),
        *(
            (PPV + f"limit = {value}", "ppv.limit")
            for value in ("0", "-1", "nan", "inf", "true", '"5"')
        ),
        (PPV + "by_distance = [{ up_to = 9, limit = 5 }, { limit = 3 }]", "ppv.distance_unit"),
        (PPV + "by_frequency = [[4, 15], [15, 20]]", "ppv.by_frequency[1] must be a table"),
        (PPV + "by_frequency = [{ at = 9, limit = 5 }, { at = 4, limit = 3 }]", "rising order"),
        (PPV + "by_frequency = [{ at = 4, limit = 5 }, { up_to = 9, limit = 6 }]", "[2].up_to"),
        (PPV + "by_frequency = [{ limit = 5 }, { limit = 6 }]", "[1] needs exactly one"),
        (PPV + "by_frequency = [{ under = 4, limit = 5 }, { under = 9, limit = 6 }]", "last band"),
    ],
)
def test_invalid_permit_error_names_key(tmp_path, text, detail):
    (tmp_path / "permit.toml").write_text(text, encoding="utf-8")
    with raises_code("invalid-permit", "limit") as error:
        load_limit(tmp_path / "permit.toml")
    assert detail in str(error.value)


@pytest.mark.parametrize(
    ("text", "code"),
    [("[ppv", "invalid-toml"), pytest.param("#" * 100_001, "file-too-large", id="large")],
)
def test_unparsable_permit_raises(tmp_path, text, code):
    (tmp_path / "permit.toml").write_text(text, encoding="utf-8")
    with raises_code(code, "limit"):
        load_limit(tmp_path / "permit.toml")


def test_curve_minimum_at_inner_breakpoint(tmp_path):
    points = "{ at = 1, limit = 9 }, { at = 8, limit = 2 }, { at = 20, limit = 7 }"
    (tmp_path / "dip.toml").write_text(f"{PPV}by_frequency = [{points}]", encoding="utf-8")
    assert load_limit(tmp_path / "dip.toml").ppv.allowed("mm/s") == 2


def test_documented_permit_loads(tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "limits.md").read_text(encoding="utf-8")
    (tmp_path / "p.toml").write_text(
        manual.split("```toml permit.toml")[1].split("```")[0], encoding="utf-8"
    )
    assert load_limit(tmp_path / "p.toml").ppv.cap == 10


def test_word_processor_whitespace_is_accepted(tmp_path):
    text = '[ppv]\runit\u00a0= "mm/s"\rquantity = "Vector"\rlimit = 6.5\r'
    (tmp_path / "p.toml").write_bytes(text.encode())
    criterion = load_limit(tmp_path / "p.toml").ppv
    assert (criterion.quantity, criterion.allowed("mm/s")) == ("vector", 6.5)


def test_time_windows(tmp_path):
    (tmp_path / "p.toml").write_text(COUNTED + NIGHT, encoding="utf-8")
    rule = load_limit(tmp_path / "p.toml").ppv
    hours = [0, 6.99, 7, 21.99, 22, float("nan")]
    assert rule.allowed("mm/s", time=hours).tolist() == [1, 1, 5, 5, 1, 1]
    assert (rule.allowed("mm/s"), rule.allowed("mm/s", time=datetime.time(12))) == (1, 5)
    assert (rule.cap_in("mm/s"), rule.cap_in("mm/s", time=12)) == (2, 10)


def test_keywords_match_permit_keys(tmp_path):
    keys = 'year_start = "07-01"\ncount_below_trigger = false\n'
    (tmp_path / "p.toml").write_text(keys + COUNTED + NIGHT, encoding="utf-8")
    night = {"ppv": [{"from": "22:00", "to": "07:00", "limit": 1, "cap": 2}]}
    options = {"year_start": "07-01", "count_below_trigger": False, "by_time": night}
    amended = load_limit("as2187-sensitive", quantity="vector", **options)
    assert amended.ppv == load_limit(tmp_path / "p.toml").ppv
    assert "in each year from 1 July" in amended.airblast.describe()
    assert "in any 6 months" in load_limit("as2187-sensitive", rolling_months=6).describe()


@pytest.mark.parametrize(
    ("text", "detail"),
    [
        ('year_start = "31-01"\n' + COUNTED, "year_start must be the month and then the day"),
        ('year_start = "01-01"\nrolling_months = 6\n' + COUNTED, "give one"),
        ("rolling_months = 0\n" + COUNTED, "rolling_months must be greater"),
        (COUNTED + NIGHT.replace(", cap = 2", ""), "ppv.by_time[1] needs a cap"),
        (COUNTED + NIGHT.replace("22:00", "10pm"), "ppv.by_time[1].from must be a time"),
        (FLAT + NIGHT, "ppv.by_time[1].cap goes only with counting"),
        (FLAT + "displacement_mm = 0.6", "needs by_frequency"),
    ],
)
def test_invalid_period_error_names_key(tmp_path, text, detail):
    test_invalid_permit_error_names_key(tmp_path, text, detail)
