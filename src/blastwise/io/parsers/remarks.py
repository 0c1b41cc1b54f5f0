"""Parsing free text: the levels in titles and notes, and the warnings and verdicts in remarks.

The keyword lists are in ``io/data/phrases.toml``.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from blastwise.arrays import Flags
from blastwise.io.headers import parse_unit_cell
from blastwise.io.keywords import (
    LIMIT_TERMS,
    MAX_TEXT_LENGTH,
    NO_TERMS,
    REMARKS,
    YES_TERMS,
    build_keyword_pattern,
    compile_keywords,
    fold_text,
    get_terms,
    has_keyword,
    tokenize_text,
)
from blastwise.io.parsers.cells import (
    extract_alphanumerics,
    get_cell_text,
    group_by_shape,
    is_missing,
    sample_cells,
)
from blastwise.quantities import AIRBLAST, LIMITED_OUTCOMES, PPV, Outcome

type LevelKind = Literal["limit", "maximum", "measured", "setting", "other", "unlabelled"]
type Outcomes = tuple[Outcome, ...]

_UNIT_PATTERNS = {
    PPV: r"(?:mm|cm|[uµμ]m|in|inch|inches)\s*(?:(?:/|per )\s*s(?:e[cgk](?:ond)?|n)?"
    r"|[·. ]?s\^?[-−⁻][1¹])|ips|mmp?s|[мс]м/с",
    AIRBLAST: r"db(?!\s*\(?[ac]\b)(?:l|z|lin)?",
}
_PRESSURE_UNITS = ("Pa", "kPa", "psi")
_UNIT = rf"(?:{'|'.join([*_UNIT_PATTERNS.values(), *_PRESSURE_UNITS])})(?![a-z\d²^]|/[a-z])"
_NUMBER = r"(?:\d{1,4}(?:[.,]\d{1,9})?|\.\d{1,9})"
_UNITLESS_NUMBERS = rf"(?:{_NUMBER}(?![\w/%:-]|[.,]\d| ?%| (?!(?:at|for|on|by|near)\b)[a-z]) ?)+"
_MONITOR_MASK = "\ufffc"
"""Replaces each character of a monitor's name, which may contain keywords and digits."""
LEVEL = re.compile(
    rf"(?<![a-z\d._])(?<!\b[a-z]-)(?P<numbers>{_NUMBER}(?:[-–/]{_NUMBER})?) ?(?P<unit>{_UNIT})"
    rf"|(?P<leading_unit>{_UNIT})[)\]:= ]+(?P<trailing>{_UNITLESS_NUMBERS})"
    rf"|(?:l[ií]mit[es]?|grenzwert|allowed|\bread|{_MONITOR_MASK})(?: is| of)?[:= ]+"
    rf"(?P<bare>{_UNITLESS_NUMBERS})",
    re.IGNORECASE,
)
"""A number with a unit after or before it, or with none after "limit", "read" or a monitor."""
_MIN_AIRBLAST_DB = 90
"""A lower level in a text is of continuous noise, since no airblast limit is that low."""
_KIND_BY_KEYWORD: dict[str, LevelKind] = {
    "limit": "limit",
    "obligation": "limit",
    "setting": "setting",
    "permit": "limit",
    "non_limit": "other",
    "maximum": "maximum",
    "measured": "measured",
    "comparison": "other",
}
"""The kind of level that each keyword list states, in order of precedence."""

# These patterns are strings, so that only a file with such text pays to compile them.
_LEVEL_CLAUSE_END = r"[;(|]|,(?!\d)|(?<!\d),|(?<!max)\. "
_FALSE_LIMIT = (
    rf"(?i)(?P<alert>{build_keyword_pattern('alert')}) limits?\b"
    rf"|{build_keyword_pattern('other_quantity')} limits?(?: is| of)?[:= ]+"
    rf"{_NUMBER}(?![\d.,]* ?{_UNIT})"
    rf"|\blimit of (?:[a-z]+ )?(?P<perception>{build_keyword_pattern('perception')})"
    r"|within (?:the )?limits?\b(?! of|[:= (]*\d)"
)
_ENDS_WITH_MEASURED = rf"{build_keyword_pattern('measured')}\W*$"
_REMARK_CLAUSE_END = r"[;,(]|\. | - (?!no$|none|nil)"
_NEGATION = build_keyword_pattern("negation")
_NEGATED_BEFORE = rf"{_NEGATION}(?: {build_keyword_pattern('after_negation')})* $"
_NEGATED_AFTER = rf"[a-z ]{{0,12}}?[:?= -]+{_NEGATION}\W*$"


class ParsedLevel(NamedTuple):
    """A level in a text, its clause with monitors masked, and the monitors named in it."""

    value: float
    unit: str | None
    kind: LevelKind
    clause: str
    monitors: tuple[str, ...]

    @property
    def outcome(self) -> Outcome:
        """The outcome that the unit measures. A number over 80 without a unit is airblast."""
        is_airblast = self.unit in ("dB", *_PRESSURE_UNITS) or (not self.unit and self.value > 80)
        return AIRBLAST if is_airblast else PPV


def find_unit_outcomes(text: str, before: str = r"(?<![a-z])") -> Outcomes:
    """Return the outcomes whose units are in ``text``, directly after the pattern ``before``.

    >>> outcomes = find_unit_outcomes("Alarm 2 (mm/sec)") + find_unit_outcomes("VOD (m/s)")
    >>> [outcome.name for outcome in outcomes]
    ['PPV']
    """
    return tuple(
        outcome
        for outcome, unit in _UNIT_PATTERNS.items()
        if re.search(rf"{before}(?:{unit})(?![a-z\d²^/])", text[:MAX_TEXT_LENGTH], re.IGNORECASE)
    )


def find_vibration_units(text: str) -> set[str]:
    """Return the units of vibration that ``text`` names, other than those of its levels.

    >>> find_vibration_units("PPV in inches per second; limit 5 mm/s")
    {'in/s'}
    """
    pattern = rf"(?<![a-z])(?:{_UNIT_PATTERNS[PPV]})(?![a-z\d²^/])"
    spellings = re.findall(pattern, LEVEL.sub(" ", text[:MAX_TEXT_LENGTH]), re.IGNORECASE)
    return set(filter(None, map(parse_unit_cell, spellings)))


def find_levels(text: str, monitors: Iterable[str] = ()) -> Iterator[ParsedLevel]:
    """Yield the levels of vibration and airblast in ``text``.

    A level takes its kind from the keywords before it in its clause, else from those after it,
    else from the text before its clause, else from the previous level.

    >>> [level[:3] for level in find_levels("Target 2 mm/s; limit 5 mm/s and 115 dB")]
    [(2.0, 'mm/s', 'other'), (5.0, 'mm/s', 'limit'), (115.0, 'dB', 'limit')]
    """
    # In "alarm limit" or "limit of perception", only the other keyword is kept.
    text = re.sub(_FALSE_LIMIT, r"\g<alert>\g<perception>", fold_text(text))
    text, names_by_index = _mask_monitors(text, monitors)
    matches = list(LEVEL.finditer(text))
    separators = [separator.span() for separator in re.finditer(_LEVEL_CLAUSE_END, text)]
    previous_end = 0
    kind = None
    for match, next_match in zip(matches, [*matches[1:], None], strict=False):
        start, end = _find_clause_span(match, separators)
        group = next(name for name in ("numbers", "trailing", "bare") if match[name])
        is_last_in_clause = next_match is None or next_match.start() >= end
        contexts = (
            text[max(start, previous_end) : match.start(group)],
            text[match.end() : end] if is_last_in_clause else "",
            text[previous_end : match.start(group)],
        )
        kind = next(filter(None, map(_classify_level, contexts)), kind)
        previous_end = match.end()
        unit = parse_unit_cell(match["unit"] or match["leading_unit"] or "")
        names = tuple(name for index, name in names_by_index.items() if start <= index < end)
        for value in _parse_level_values(match[group], unit, kind):
            yield ParsedLevel(value, unit, kind or "unlabelled", text[start:end], names)


def find_level_outcomes(text: str) -> Outcomes:
    """Return the outcomes of which ``text`` gives a level, other than a setting or a forecast."""
    levels = find_levels(text)
    return tuple(dict.fromkeys(level.outcome for level in levels if level.kind != "setting"))


def _mask_monitors(text: str, monitors: Iterable[str]) -> tuple[str, dict[int, str]]:
    """Return ``text`` with the monitors' names masked, and each name by its start index."""
    names_by_index: dict[int, str] = {}
    for name in sorted(monitors, key=len, reverse=True):
        if len(folded_name := fold_text(name)) > 1 and folded_name in text:
            pattern = re.compile(rf"(?<!\w){re.escape(folded_name)}(?!\w|[.,]\d)")
            names_by_index |= {match.start(): name for match in pattern.finditer(text)}
            text = pattern.sub(_MONITOR_MASK * len(folded_name), text)
    return text, names_by_index


def _find_clause_span(match: re.Match[str], separators: list[tuple[int, int]]) -> tuple[int, int]:
    """Return the span between the nearest ``separators`` on each side of ``match``."""
    starts = [end for _, end in separators if end <= match.start()]
    ends = [start for start, _ in separators if start >= match.end()]
    return max(starts, default=0), min(ends, default=len(match.string))


def _classify_level(text: str) -> LevelKind | None:
    """Return the kind that the keywords in ``text`` give a level, or None if it has none."""
    kind = next((kind for name, kind in _KIND_BY_KEYWORD.items() if has_keyword(text, name)), None)
    if kind in ("limit", "maximum") and re.search(_ENDS_WITH_MEASURED, text):
        return "measured"
    return "other" if kind == "measured" and has_keyword(text, "bound") else kind


def _parse_level_values(text: str, unit: str | None, kind: LevelKind | None) -> list[float]:
    """Return the numbers in ``text`` that can be levels, which zero, years and noise cannot."""
    # A pressure may be the rock's strength or the weather, and a unitless number may be a count.
    if (unit in _PRESSURE_UNITS and kind != "limit") or not (unit or kind):
        return []
    values = [
        float(number.replace(",", "."))
        for number in re.findall(_NUMBER, text)
        if not re.fullmatch(r"20\d\d", number)
    ]
    return [value for value in values if value and (unit != "dB" or value >= _MIN_AIRBLAST_DB)]


def is_remark_header(header: str) -> bool:
    """Return whether ``header`` names a column of the user's remarks.

    "Problems" is not one, because it is the column that a cleaned export adds.
    """
    return not (REMARKS - {"problems"}).isdisjoint(tokenize_text(header))


def join_remarks(raw: pd.DataFrame) -> pd.Series:
    """Return the text of each row's remark columns, or "" if it has none."""
    remarks = np.full(len(raw), "", object)
    for header in filter(is_remark_header, raw.columns):
        codes, cells = pd.factorize(raw[header])
        texts = ["" if is_missing(text) else text for text in map(get_cell_text, cells)]
        column = np.array([*texts, ""], object)[codes]
        remarks[(remarks != "") & (column != "")] += "; "
        remarks += column
    return pd.Series(remarks, raw.index, object)


def find_clauses(text: str, keyword: re.Pattern[str]) -> Iterator[str]:
    """Yield the folded clauses of ``text`` that have a ``keyword`` without a negation."""
    for clause in re.split(_REMARK_CLAUSE_END, fold_text(text)):
        if any(not _is_negated(match) for match in keyword.finditer(clause)):
            yield clause


def _is_negated(keyword: re.Match[str]) -> bool:
    """Return whether a keyword is negated, as in "no sign of clipping" and "clipped: no"."""
    prefix, suffix = keyword.string[: keyword.start()], keyword.string[keyword.end() :]
    return bool(re.search(_NEGATED_BEFORE, prefix) or re.match(_NEGATED_AFTER, suffix))


def _find_sensor_outcomes(clause: str) -> Outcomes:
    """Return the outcomes whose sensor, quantity or unit a folded clause names."""
    unit_outcomes = find_unit_outcomes(clause)
    return tuple(
        outcome
        for outcome, sensor in ((PPV, "geophone"), (AIRBLAST, "microphone"))
        if has_keyword(clause, sensor) or outcome in unit_outcomes
    )


def find_faulty_outcomes(remark: str) -> Outcomes:
    """Return the outcomes whose readings a warning in ``remark`` marks as faulty.

    A warning is about the sensor that its clause names, or else about both. A clause that names
    only another subject, as "loose rock" does, is about neither.
    """
    outcomes: list[Outcome] = []
    for clause in find_clauses(remark, compile_keywords("warning")):
        if sensor_outcomes := _find_sensor_outcomes(clause):
            outcomes += sensor_outcomes
        elif has_keyword(clause, "instrument") or not has_keyword(clause, "other_subject"):
            outcomes += LIMITED_OUTCOMES
    for clause in find_clauses(remark, compile_keywords("defect")):
        has_instrument = has_keyword(clause, "instrument") or has_keyword(clause, "sensor")
        if has_instrument and not has_keyword(clause, "other_subject"):
            outcomes += _find_sensor_outcomes(clause) or LIMITED_OUTCOMES
    return tuple(outcomes)


def group_rows(cells: pd.Series, classify: Callable[[str], Outcomes]) -> dict[Outcomes, Flags]:
    """Return a row mask for each non-empty result of ``classify`` on the text of ``cells``.

    ``classify`` runs once for all the texts that differ only in their digits.
    """
    codes, distinct = pd.factorize(cells)
    texts = np.array([*map(str, distinct.tolist())], object)
    codes_by_result: dict[Outcomes, list[int]] = defaultdict(list)
    for indices, similar_texts in group_by_shape(texts, np.ones(len(texts), bool)):
        if outcomes := classify(similar_texts[0]):
            codes_by_result[outcomes] += indices.tolist()
    return {outcomes: np.isin(codes, marked) for outcomes, marked in codes_by_result.items()}


def find_logged_exceedances(raw: pd.DataFrame) -> Iterator[tuple[str, Outcomes, Flags]]:
    """Yield a header, some outcomes, and a mask of the rows where that column says they exceed.

    >>> header, _, rows = next(find_logged_exceedances(pd.DataFrame({"Compliant": ["Yes", "No"]})))
    >>> header, rows.tolist()
    ('Compliant', [False, True])
    """
    for name, cells in raw.items():
        header = re.sub(r" ?@[A-Z]+$", "", str(name))
        for outcomes, rows in _find_exceedance_masks(header, cells).items():
            if outcomes and rows.any():
                yield str(name), outcomes, rows


def _find_exceedance_masks(header: str, cells: pd.Series) -> dict[Outcomes, Flags]:
    """Return a mask of one column's exceedances for each set of outcomes that they are about."""
    tokens = tokenize_text(header)
    # "Compliance point" is a kind of monitor.
    if tokens and tokens[-1] in ("point", "monitor", "location"):
        return {}
    exceedance_values = _get_exceedance_values(header)
    if not (exceedance_values or _is_verdict_text_column(header, cells)):
        return {}
    subjects = _find_verdict_outcomes(header)
    masks: dict[Outcomes, Flags] = defaultdict(lambda: np.zeros(len(cells), bool))
    if exceedance_values:
        marked = [cell for cell in cells.unique() if _normalize_verdict(cell) in exceedance_values]
        masks[subjects] |= cells.isin(marked).to_numpy()
    if subjects:
        for exceeded, rows in group_rows(cells, _find_exceeded_outcomes).items():
            masks[tuple(outcome for outcome in subjects if outcome in exceeded)] |= rows
    return masks


def _fold_header(header: str) -> str:
    return fold_text(header).replace("_", " ").strip("? ")


def _get_exceedance_values(header: str) -> frozenset[str]:
    """Return the cells that mean an exceedance under a yes-or-no header; none under any other."""
    text = _fold_header(header)
    # "Not compliant" contains a keyword of compliance, but states an exceedance.
    if has_keyword(compile_keywords("exceedance").sub(" ", text), "compliance"):
        values = NO_TERMS - {"none", "nil"}
        return values | {"x"} if "pass" in tokenize_text(header) else values
    if has_keyword(text, "exceedance") or re.search(r"^fail(ed)?$|> ?(\d|limit)", text):
        return YES_TERMS
    return frozenset()


def _is_verdict_text_column(header: str, cells: pd.Series) -> bool:
    """Return whether a column may state verdicts in words."""
    if cells.dtype.kind != "O":
        return False
    tokens = set(tokenize_text(header))
    if not tokens or tokens & LIMIT_TERMS or is_remark_header(header):
        return True
    if has_keyword(_fold_header(header), "verdict_header"):
        return True
    # Under any header but a sensor test's, a column of PASS and FAIL holds verdicts.
    sample = {extract_alphanumerics(get_cell_text(cell)) for cell in sample_cells(cells.to_numpy())}
    has_verdicts = bool(sample & {"pass", "fail", "exceeded", "exceeds", "compliant"})
    return has_verdicts and not tokens & {"monitor", "test", "mic"}


def _normalize_verdict(cell: object) -> str:
    """Return a verdict without any remark after it: "no" for "No (see note)"."""
    text = str(cell).strip()
    return extract_alphanumerics(re.split(r"[;,:(]| [-–]", text.removesuffix(".0"))[0]) or text


def _find_exceeded_outcomes(text: str) -> Outcomes:
    if compile_keywords("failure").fullmatch(_normalize_verdict(text)):
        return _find_verdict_outcomes(text)
    clauses = find_clauses(text, compile_keywords("exceedance"))
    return tuple(outcome for clause in clauses for outcome in _find_verdict_outcomes(clause))


def _find_verdict_outcomes(text: str) -> Outcomes:
    """Return the outcomes that a verdict is about: none if it is on hours, wind or the like."""
    folded_text, tokens = fold_text(text), set(tokenize_text(text))
    outcomes = _find_sensor_outcomes(folded_text)
    has_limit = bool(tokens & LIMIT_TERMS)
    if has_keyword(folded_text, "production") and not (outcomes or has_limit):
        return ()
    if tokens & get_terms("non_limit_subjects") and not (outcomes and has_limit):
        return ()
    return outcomes or LIMITED_OUTCOMES
