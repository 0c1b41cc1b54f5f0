"""Loads a limit from a built-in rule's name, a value or a permit file."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from blastwise.diagnostics import OptionHint
from blastwise.errors import BlastwiseError
from blastwise.files import PathLike, detect_text_encoding
from blastwise.limits.rule import (
    QUANTITY_LABELS,
    Criterion,
    Limit,
    PpvQuantity,
    build_constant_curve,
)
from blastwise.quantities import AIRBLAST, PPV, Outcome, split_amount
from blastwise.units import UNITS

type LimitLike = Limit | PathLike | float

MAX_PERMIT_BYTES = 100_000


def list_builtin_rule_files() -> dict[str, Path]:
    """Return the file of each built-in rule, by name."""
    return {path.stem: path for path in sorted((Path(__file__).parent / "rules").glob("*.toml"))}


def load_builtin_limits() -> dict[str, Limit]:
    """Return the built-in rules, by name."""
    return {name: _read_permit_file(path) for name, path in list_builtin_rule_files().items()}


def load_limit(
    spec: LimitLike,
    *,
    quantity: str | None = None,
    outcome: Outcome = PPV,
    year_start: str | None = None,
    rolling_months: int | None = None,
    count_below_trigger: bool | None = None,
    by_time: Mapping[str, list[dict[str, Any]]] | None = None,
) -> Limit:
    """Load a shipped rule, a single value or a permit file.

    Parameters
    ----------
    spec
        A rule's name, a value such as ``"5mm/s"`` or ``"120dB"``, or the path of a TOML permit.
        A bare number is in the records' unit.
    quantity
        What the PPV limit is on: "vector" or "component". The vector sum is the stricter, and may
        be chosen for any limit.
    outcome
        What a bare number is on. With ``quantities.AIRBLAST``, a limit that has no airblast part
        is refused.
    year_start, rolling_months
        The period in which a share of blasts is counted: the year from a day such as ``"07-01"``
        (month, then day), or any so many months in a row. The default is any 12 months.
    count_below_trigger
        False leaves the blasts that triggered no monitor out of a count.
    by_time
        Other limits for parts of the day, by outcome and in the limit's own unit, as in a permit:
        ``{"ppv": [{"from": "22:00", "to": "07:00", "limit": 1}]}``.

    Returns
    -------
    Limit

    Examples
    --------
    >>> print(load_limit("DIN4150-dwelling").ppv.allowed("mm/s", frequency=35))
    11.25
    >>> load_limit("0.5 ips", quantity="vector").describe()
    'PPV (vector sum) at most 0.5 in/s.'
    """
    limit = spec if isinstance(spec, Limit) else _resolve_limit_spec(str(spec).strip(), outcome)
    if outcome is AIRBLAST and limit.airblast is None:
        raise BlastwiseError(
            "no-airblast-limit",
            f"{limit.name} sets no airblast limit. Give one such as 120dB.",
            field="limit",
        )
    options = {
        "year_start": year_start,
        "rolling_months": rolling_months,
        "count_below_trigger": count_below_trigger,
        "by_time": by_time,
    }
    if amendments := {key: value for key, value in options.items() if value is not None}:
        from blastwise.limits.permit import amend_limit

        limit = amend_limit(limit, amendments)
    return limit if quantity is None else _apply_quantity(limit, quantity)


def _resolve_limit_spec(text: str, outcome: Outcome) -> Limit:
    builtin_files = list_builtin_rule_files()
    if text.lower() in builtin_files:
        return _read_permit_file(builtin_files[text.lower()])
    if not text.lower().endswith(".toml") and re.match(r"[-+]?\.?\d", text):
        return _parse_limit_value(text, outcome)
    if text.lower().endswith(".toml") or Path(text).suffix or Path(text).parent != Path():
        return _read_permit_file(Path(text))
    raise BlastwiseError(
        "unknown-limit",
        f"There is no limit named {text!r}. Give a value such as 5mm/s, a permit's .toml file, "
        f"or one of: {', '.join(builtin_files)}.",
        field="limit",
    )


def _parse_limit_value(text: str, outcome: Outcome) -> Limit:
    value, unit = split_amount(text, "limit")
    dimension = UNITS[unit].dimension if unit else outcome.dimension or PPV.dimension
    if value <= 0 or dimension not in (PPV.dimension, AIRBLAST.dimension):
        raise BlastwiseError(
            "invalid-limit",
            f"{text} cannot be a limit. Give a velocity or an airblast level above zero, such as "
            "5mm/s or 120dB.",
            field="limit",
        )
    curve = build_constant_curve(value, unit)
    role = AIRBLAST.role if dimension == AIRBLAST.dimension else PPV.role
    return Limit(curve.description, curve.description).with_criterion(Criterion(role, unit, curve))


def _read_permit_file(path: Path) -> Limit:
    # Imported here, so that loading a plain value does not import pydantic.
    from blastwise.limits.permit import parse_permit

    try:
        with path.open("rb") as stream:
            content = stream.read(MAX_PERMIT_BYTES + 1)
    except OSError as error:
        raise BlastwiseError(
            "read-failed",
            f"Cannot read the permit {path}: {error.strerror}. Check the path given for the limit.",
            field="limit",
        ) from error
    if len(content) > MAX_PERMIT_BYTES:
        raise BlastwiseError(
            "file-too-large",
            f"{path} is over {MAX_PERMIT_BYTES:,} bytes, too large for a permit. Check the path "
            "given for the limit.",
            field="limit",
        )
    if (encoding := detect_text_encoding(content)) is None:
        raise BlastwiseError(
            "wrong-encoding", f"{path} is not text. Save the permit as UTF-8.", field="limit"
        )
    return parse_permit(content.decode(encoding).lstrip("\ufeff"), path.stem, str(path))


def _apply_quantity(limit: Limit, quantity: str) -> Limit:
    if quantity not in QUANTITY_LABELS:
        raise BlastwiseError(
            "invalid-option",
            f"The limit's quantity must be vector or component; got {quantity!r}.",
            field="limit_quantity",
        )
    if limit.ppv is None:
        return limit
    if limit.ppv.quantity == "vector" and quantity != "vector":
        raise BlastwiseError(
            "conflicting-limit-quantity",
            t"{limit.name} is a limit on the vector sum, which is the stricter. Leave out "
            t"{OptionHint('limit_quantity')}, or write a permit file of your own.",
            field="limit_quantity",
        )
    criterion = replace(limit.ppv, quantity=cast("PpvQuantity", quantity), needs_quantity=False)
    return replace(limit, ppv=criterion)
