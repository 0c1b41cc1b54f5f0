"""Loading limits from values, names and files."""

import subprocess
import sys

import pytest

from blastwise import load_limit
from blastwise.limits import load_builtin_limits
from blastwise.quantities import AIRBLAST
from tests.assertions import raises_code


def test_single_values():
    unitless = load_limit(5).ppv
    assert (unitless.unit, unitless.quantity, unitless.allowed("in/s"), unitless.allowed(None)) == (
        None,
        None,
        5,
        5,
    )
    assert load_limit(" 0.5 ips").ppv.allowed("mm/s", distance=[1, 2]).tolist() == [12.7, 12.7]
    assert load_limit("120dBL").ppv is None
    assert load_limit("20Pa").airblast.allowed("dB") == pytest.approx(120)
    assert load_limit("120", outcome=AIRBLAST).airblast.allowed("dB") == 120
    assert load_limit(load_limit("5mm/s"), quantity="vector").ppv.quantity == "vector"


@pytest.mark.parametrize(
    ("spec", "options", "code", "detail"),
    [
        ("din4150", {}, "unknown-limit", "din4150-dwelling"),
        ("", {}, "unknown-limit", "''"),
        (float("nan"), {}, "unknown-limit", "nan"),
        ("0", {}, "invalid-limit", "0"),
        ("-5mm/s", {}, "invalid-limit", "-5mm/s"),
        ("5kg", {}, "invalid-limit", "5kg"),
        ("5,5", {}, "invalid-amount", "decimal point"),
        ("2025 permit.toml", {}, "read-failed", "2025 permit.toml"),
        ("5mm/s", {"outcome": AIRBLAST}, "no-airblast-limit", "5 mm/s"),
        (
            load_limit(5, quantity="vector"),
            {"quantity": "component"},
            "conflicting-limit-quantity",
            "limit_quantity",
        ),
        ("5", {"quantity": "sum"}, "invalid-option", "'sum'"),
    ],
)
def test_invalid_limit_raises(spec, options, code, detail):
    with raises_code(code) as error:
        load_limit(spec, **options)
    assert detail in str(error.value)


def test_builtin_rules_have_provenance():
    for limit in load_builtin_limits().values():
        assert all([limit.title, limit.source, limit.edition, limit.confirmed])
        assert not limit.ppv or limit.ppv.quantity or limit.ppv.needs_quantity


def test_loading_rule_imports_neither_pandas_nor_scipy():
    code = (
        "import sys; from blastwise.limits import load_limit; load_limit('osmre');"
        "print(*{'pandas', 'scipy'} & set(sys.modules), end='')"
    )
    assert subprocess.check_output([sys.executable, "-c", code]) == b""


@pytest.mark.parametrize(
    ("name", "frequency", "ppv", "airblast"),
    [
        ("as2187-short-term", 20, 10, (120, 125)),
        ("as2187-occupied", 20, 25, (125, None)),
        ("as2187-unoccupied", 20, 100, (133, None)),
        ("usbm-table13-drywall", 39.9, 0.75 * 25.4, None),
        ("usbm-table13-plaster", 2, 0.5 * 25.4, None),
        ("usbm-table13-plaster", 40, 2 * 25.4, None),
    ],
)
def test_as2187_site_classes_and_usbm_table_13(name, frequency, ppv, airblast):
    limit = load_limit(name)
    assert limit.ppv.allowed("mm/s", frequency=frequency) == pytest.approx(ppv)
    assert (limit.airblast and (limit.airblast.allowed("dB"), limit.airblast.cap)) == airblast
