"""Recognising the rows of a log that are not readings of a fired blast.

Such a row is labelled as a statistic, a limit, a count or a period; or its status states that the
blast was not fired, or that the event was not a blast. The keyword lists are in ``io/data``.

A status must be a whole clause. A keyword inside other text, as in "postponed from Tuesday" or
"truck passed earlier", states nothing. Weaker evidence only withholds allowance under a counting
rule: see ``compute_firing_evidence``.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from enum import IntEnum
from functools import partial

import numpy as np
import pandas as pd

from blastwise.arrays import Flags, Integers
from blastwise.io.keywords import (
    MONTHS,
    SETTING_QUALIFIERS,
    STATISTICS,
    TITLE_TERMS,
    build_alternation,
    fold_text,
    get_phrases,
    get_terms,
    tokenize_text,
)
from blastwise.io.parsers.cells import get_cell_text, map_text_shapes, sample_cells
from blastwise.quantities import QUANTITIES
from blastwise.records.table import BELOW_TRIGGER, Cells, Field, Table

_MAX_LABEL_LENGTH = 200
_MAX_STATUS_LENGTH = 300
_MIN_AFFIRMED_FRACTION = 0.2
"""A column that says "Fired" or "Blast" on this fraction of its rows lists what was fired."""

_PERIODS = get_terms("months", "periods")
_STATISTIC_SYNONYMS = (
    dict.fromkeys(get_terms("averages") - {"median"}, "average")
    | dict.fromkeys(("highest", "hochstwert", "maximalwert"), "max")
    | {"lowest": "min", "summe": "sum", "somme": "sum"}
)
_STATISTIC_QUALIFIERS = _PERIODS | get_terms("statistic_qualifiers")
_LIMIT_TOKENS = get_terms("limit", "limit_labels")
_LIMIT_QUALIFIERS = _LIMIT_TOKENS | _STATISTIC_QUALIFIERS | get_terms("limit_qualifiers")
_SETTING_TOKENS = get_terms("instrument_settings", "targets", "setting_labels")
_SETTING_QUALIFIERS = (
    _SETTING_TOKENS | SETTING_QUALIFIERS | _STATISTIC_QUALIFIERS | {"company", "design"}
)
_PERIOD_QUALIFIERS = TITLE_TERMS | _PERIODS | {"st", "nd", "rd", "th", "per"}

# The patterns are strings, so that a command compiles only those that its files need.
_LABEL_PREFILTER = f"(?i){build_alternation('label_prefilter')}"
_COUNT_LABEL = (
    rf"(?i){build_alternation('count')} (?:of|de) (?!\w+ (?:ppv|vib))|anzahl\b"
    r"|(?:%|percent(?:age)?) (?:of|within|over|under|compl)"
    rf"|(?:total )?{build_alternation('counted')}\b"
)
_VERDICT = r"(?i)\b(?:over|above|under|below|within|breach\w*|exce+d(?:ed|s|id[ao]))\b"
_LIMIT_PHRASE = r"(?i)\b(?:(?:not|never) (?:to )?(?:be )?exceed(?:ed)?|guidelines?|epl)\b"
_NUMERIC_PERIOD = r"20\d\d(?:[-/]\d\d?)?|\d\d?[-/]20\d\d"

# The patterns of a status match folded text in which every digit is 9.
_BLAST = build_alternation("blast")
_BLAST_KIND = build_alternation("blast_kind")
_FIRED = build_alternation("fired")
_NOT_FIRED = (
    rf"(?:{build_alternation('cancelled')}|{build_alternation('fired_negation')} {_FIRED}"
    r"|did ?no?t (?:fire|blast|go ahead|proceed|happen)|not shot"
    rf"|(?:no|sin|sem|keine|pas de|aucun|no hubo|nao houve) {_BLAST}(?: {_FIRED})?)"
)
_NOT_FIRED_PHRASE = rf"\b{_NOT_FIRED}\b"
_FIRED_WORD = rf"\b{_FIRED}\b"
_NOT_FIRED_CLAUSE = (
    rf"(?:(?:the|this|la|el|le|die|o) )?(?:{_BLAST} )?(?:[a-z]{{0,3}} ?9[9 ]*)?"  # "The shot B12"
    rf"(?:(?:was|is|has been|fue|foi|wurde) )?{_NOT_FIRED}"
    rf"(?: {_BLAST})?(?: today| this \w+| again|[9 ]+)?"
    rf"(?: (?:{build_alternation('cause')}|{build_alternation('until')})\b.*)?"
)
_PLANNED_CELL = rf"(?:{_BLAST} )?{build_alternation('planned')}(?: {_BLAST})?"
_FIRED_LATER = (
    rf"\b(?:{build_alternation('fired_later')}|9+ ?{build_alternation('time_unit')})\b|9[:h]99"
)
_OTHER_SUBJECT = rf"\b{build_alternation('other_status_subject')}"
_EVENT_SOURCE = build_alternation("event_source")
_EVENT_FILLER = build_alternation("event_filler")
_EVENT_CLAUSE = rf"(?:{_EVENT_FILLER} )*{_EVENT_SOURCE}(?: {_EVENT_FILLER}|[9 ]+)*"
_FALSE_TRIGGER_CLAUSE = (
    rf"(?:{build_alternation('false_trigger')}"
    rf"|(?:not|non)(?: a| from| due to| caused by)? {_BLAST}(?: related| event|$))\b.*"
)
_AFFIRMING_CELL = rf"(?:{_BLAST_KIND} )?{_BLAST}|(?:{_BLAST} )?{_FIRED}(?: ok)?"
_AFFIRMING_KEYWORD = (
    rf"^(?:{_BLAST_KIND}|{build_alternation('completed')}|{_BLAST})\b"
    rf"|{_FIRED_WORD}(?! (?:on|next|by (?:an)?other))|^test {_BLAST}$"
)
_ENDS_WITH_BLAST = rf"(?<!non )(?<!not a )\b{_BLAST}$"
_NEGATIVE_KEYWORD = (
    rf"\b(?:{_NOT_FIRED}|{_EVENT_SOURCE})\b(?! (?:from|desde|vom|depuis|earlier|stopped|held))"
    rf"|\b{build_alternation('uncertain_status')}\b"
)
_CLAUSE_SEPARATOR = r"[,;()\[\]!?]|[:./](?!9)|\s[-–—]+\s?|[-–—]+\s|[–—]"

_STATUS_HEADER = rf"\b{build_alternation('status_header')}\b"
_FREE_TEXT_HEADER = rf"\b{build_alternation('free_text_header')}"
_TYPE_HEADER = (
    rf"(?:(?:{_BLAST}|events?|evento|trigger|record|row|vibration|likely|de|d) ?)*"
    rf"{build_alternation('type_header')}(?: (?:of|de|d|{_BLAST}|event|evento|evenement))*"
)
_FLAG_HEADER = (
    rf"(?:(?:was|is|{_BLAST}) )*(?:(?P<negative>{_NOT_FIRED}|false trigger)|{_FIRED}"
    rf"|{_BLAST} related)(?: (?:y|n|s|yes|no))*"
)
_VALIDITY_HEADER = rf"(?:is )?(?:{_BLAST}|valid)(?: y n)?"
_JOINED_SUFFIX = r" \((?:[^()]*\.\w+|the blast log)\)$"
"""The name of its file, which a join appends to a repeated header."""
_YES_FLAGS = frozenset(get_phrases("flag_yes"))
_NO_FLAGS = frozenset(get_phrases("flag_no"))


class _Status(IntEnum):
    """What a cell states about its row."""

    UNSTATED = 0
    NOT_A_BLAST = 1
    NOT_FIRED = 2
    TEST = 3
    """A test blast if the row has a charge, else a test of the instrument."""


class _Evidence(IntEnum):
    """What a cell suggests about whether its row is a fired blast."""

    BLANK = 0
    NEUTRAL = 1
    NEGATIVE = 2
    AFFIRMING = 3
    ONLY_AFFIRMING = 4
    """The cell says "Fired" or "Blast", and nothing else."""


def _tokenize_label(text: str) -> frozenset[str]:
    """Return the standard words of ``text``, without its numbers."""
    tokens = (token for token in tokenize_text(text[:_MAX_LABEL_LENGTH]) if not token.isdigit())
    return frozenset(_STATISTIC_SYNONYMS.get(token, token) for token in tokens)


def find_statistics(text: str) -> frozenset[str]:
    """Return the statistics that ``text`` names, whatever other words it has."""
    return _tokenize_label(text) & STATISTICS


def parse_statistic_label(text: str) -> frozenset[str]:
    """Return the statistics that ``text`` names; none if it has words that no such label has.

    >>> [sorted(parse_statistic_label(text)) for text in ("January 2026 average", "Max 2")]
    [['average'], []]
    """
    tokens = _tokenize_label(text)
    statistics = tokens - _STATISTIC_QUALIFIERS
    is_numbered_name = re.search(r"\d", text) and not tokens & (_PERIODS | {"average"})
    return statistics if statistics <= STATISTICS and not is_numbered_name else frozenset()


def has_limit_keyword(text: str) -> bool:
    """Return whether ``text`` has a word for a limit, and is no verdict such as "Over limit"."""
    if re.search(_LIMIT_PHRASE, text):
        return True
    return bool(_tokenize_label(text) & _LIMIT_TOKENS) and not re.search(_VERDICT, text)


def is_limit_label(text: str) -> bool:
    """Return whether ``text`` names a limit and nothing else, as "Licence limit (95%)" does."""
    tokens = _tokenize_label(re.sub(_LIMIT_PHRASE, " ", text))
    return has_limit_keyword(text) and tokens <= _LIMIT_QUALIFIERS


def is_setting_label(text: str) -> bool:
    """Return whether ``text`` names only a target or an instrument's setting."""
    tokens = _tokenize_label(text)
    # Alone, "Range" may name a blast, and "Alarm" or "Trigger" an event. So may "Target 2".
    is_single_name = len(tokens) == 1 and tokens & {"range", "alarm", "alert", "warning", "trigger"}
    if is_single_name or re.search(r"\d", text):
        return False
    return bool(tokens & _SETTING_TOKENS) and tokens <= _SETTING_QUALIFIERS


def has_label_keyword(text: str) -> bool:
    """Return whether ``text`` has a word for a statistic, a limit or a setting."""
    if not re.search(_LABEL_PREFILTER, text):
        return False
    return bool(find_statistics(text)) or has_limit_keyword(text) or is_setting_label(text)


def is_count_label(text: str) -> bool:
    """Return whether ``text`` labels a count, as "Number of blasts" and "Exceedances" do."""
    return bool(re.match(_COUNT_LABEL, text))


def has_period(text: str) -> bool:
    """Return whether ``text`` has a word for a month, a week or another period."""
    return bool(_tokenize_label(text) & _PERIODS)


def is_period_label(text: str) -> bool:
    """Return whether ``text`` names only a period, as "March 2026", "Week 3" and "2026-03" do."""
    if re.fullmatch(_NUMERIC_PERIOD, text):
        return True
    tokens = _tokenize_label(text)
    is_full_date = tokens & MONTHS and len(re.findall(r"\d+", text)) > 1
    return bool(tokens & _PERIODS) and tokens <= _PERIOD_QUALIFIERS and not is_full_date


def _is_summary_label(text: str, column_kind: str) -> bool:
    """Return whether ``text`` labels its row as an average or, in a type column, as a limit."""
    if column_kind == "type" and is_limit_label(text):
        return True
    if not re.search(_LABEL_PREFILTER, text):
        return False
    is_average = bool(parse_statistic_label(text) & {"average", "median"})
    # As a remark, "Average" alone may rate the blast.
    return is_average and (column_kind != "status" or has_period(text))


def _join_words(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", text))


def _classify_status(text: str, column_kind: str) -> _Status:
    """Return what ``text`` states. ``column_kind`` is "status", "type" or the column's role."""
    if _is_summary_label(text, column_kind):
        return _Status.NOT_A_BLAST
    text = fold_text(text[:_MAX_STATUS_LENGTH])
    clauses = list(filter(None, map(_join_words, re.split(_CLAUSE_SEPARATOR, text))))
    if column_kind not in ("type", "monitor") and re.fullmatch(_PLANNED_CELL, " ".join(clauses)):
        return _Status.NOT_FIRED
    affirmative_text = re.sub(_NOT_FIRED_PHRASE, "", text)
    if not clauses or re.search(_FIRED_WORD, affirmative_text):
        return _Status.UNSTATED
    if not re.search(_FIRED_LATER, affirmative_text) and _is_cancellation(clauses):
        return _Status.NOT_FIRED
    # A monitor may be named "Train" or "Test".
    if column_kind == "monitor":
        return _Status.UNSTATED
    if clauses == ["test"] and column_kind != "blast":
        return _Status.TEST
    return _Status.NOT_A_BLAST if _is_other_event(clauses) else _Status.UNSTATED


def _is_cancellation(clauses: list[str]) -> bool:
    """Return whether a clause says "not fired" before any names another subject than the blast."""
    for clause in clauses:
        if re.fullmatch(_NOT_FIRED_CLAUSE, clause):
            return True
        if re.search(_OTHER_SUBJECT, clause):
            return False
    return False


def _is_other_event(clauses: list[str]) -> bool:
    """Return whether ``clauses`` attribute the reading to something other than a blast."""
    is_false_trigger = any(re.fullmatch(_FALSE_TRIGGER_CLAUSE, clause) for clause in clauses)
    return is_false_trigger or bool(re.fullmatch(_EVENT_CLAUSE, clauses[0]))


def _normalize_header(header: object) -> str:
    return _join_words(fold_text(re.sub(_JOINED_SUFFIX, "", str(header))))


def _classify_header(header: object) -> str | None:
    """Return "flag", "type" or "status" for a column that may hold a blast's status, else None."""
    name = _normalize_header(header)
    if re.fullmatch(_FLAG_HEADER, name):
        return "flag"
    if re.fullmatch(_TYPE_HEADER, name):
        return "type"
    if re.search(_STATUS_HEADER, name) and not re.search(_OTHER_SUBJECT, name):
        return "status"
    return None


def is_status_header(header: object) -> bool:
    """Return whether ``find_unfired_rows`` reads the column with this header."""
    return _classify_header(header) is not None


def _factorize_flags(cells: pd.Series) -> tuple[Integers, list[str]]:
    """Return a code for each cell, and the folded text of each code. The code -1 gives ""."""
    codes, distinct = pd.factorize(cells)
    return codes, [*(fold_text(get_cell_text(cell)) for cell in distinct), ""]


def _classify_flags(cells: pd.Series) -> Integers:
    """Return the status in each cell of a yes-or-no column such as "Fired" or "Cancelled"."""
    match = re.fullmatch(_FLAG_HEADER, _normalize_header(cells.name))
    unfired_flags = _YES_FLAGS if match and match["negative"] else _NO_FLAGS
    codes, flags = _factorize_flags(cells)
    is_unfired = np.array([flag in unfired_flags for flag in flags])[codes]
    return np.where(is_unfired, _Status.NOT_FIRED, _Status.UNSTATED)


def _classify_column(
    cells: pd.Series, role: str | None, fields: Mapping[str, Field]
) -> Iterator[Integers]:
    """Yield each row's status, once as a flag and once as text, if the column may state one."""
    column_kind = role or _classify_header(cells.name)
    if column_kind == "flag":
        yield _classify_flags(cells)
        column_kind = "status"
    if column_kind is None or cells.dtype.kind != "O":
        return
    is_text = np.ones(len(cells), bool)
    if role and role not in ("blast", "monitor"):
        # A cell that was parsed as a number or a date states no status.
        is_text = pd.notna(fields[role].faults)
    statuses = np.zeros(len(cells), np.int64)
    classify = partial(_classify_status, column_kind=column_kind)
    statuses[is_text] = map_text_shapes(cells.to_numpy(object)[is_text], classify)
    yield statuses


def _get_absent_mask(fields: Mapping[str, Field], role: str, row_count: int) -> Flags:
    return fields[role].absent if role in fields else np.ones(row_count, bool)


def _get_level_masks(fields: Mapping[str, Field], row_count: int) -> tuple[Flags, Flags]:
    """Return masks of the rows that have a level or a bound, and of those that triggered."""
    has_level, has_triggered = np.zeros((2, row_count), bool)
    for role, field in fields.items():
        if QUANTITIES[role].kind == "outcome":
            has_level |= ~field.absent | (field.censoring != 0)
            has_triggered |= ~field.absent & (field.censoring != BELOW_TRIGGER)
    return has_level, has_triggered


def _find_continuation_rows(fields: Mapping[str, Field], is_not_fired: Flags) -> Flags:
    """Return a mask of the other monitors' rows under an ``is_not_fired`` row of the same blast."""
    keys = [fields[role] for role in ("blast", "date", "time") if role in fields]
    if not keys or "monitor" not in fields:
        return np.zeros_like(is_not_fired)
    is_first = np.zeros_like(is_not_fired)
    for key in keys:
        values = pd.Series(key.values)
        is_first |= ~key.absent & values.ne(values.ffill().shift()).to_numpy()
    first_indices = np.maximum.accumulate(np.where(is_first, np.arange(len(is_first)), 0))
    pairs = pd.DataFrame({"blast": first_indices, "monitor": fields["monitor"].values})
    is_repeated = pairs.duplicated().groupby(first_indices).cummax().to_numpy()
    return is_not_fired[first_indices] & ~is_repeated


def find_unfired_rows(table: Table, ignored: Collection[str] = ()) -> Flags:
    """Return a mask of the rows that state that no blast was fired, or that theirs was no blast.

    The statement may be in a status, type, remark or yes-or-no column, or in place of an id, a
    name or a value. The columns whose headers are in ``ignored`` are not read.
    """
    fields, row_count = table.fields, len(table.raw)
    roles_by_header = {
        header: role
        for role, field in fields.items()
        for header in {field.header, *table.own_headers.get(field.header, ())}
    }
    has_level, has_triggered = _get_level_masks(fields, row_count)
    has_no_charge = _get_absent_mask(fields, "charge", row_count)
    # Beside a blast with no level, "false trigger" or "traffic" explains a missed reading.
    may_be_event = has_level | (has_no_charge & _get_absent_mask(fields, "blast", row_count))
    is_unfired = np.zeros(row_count, bool)
    for header, cells in table.raw.items():
        if header in ignored:
            continue
        for statuses in _classify_column(cells, roles_by_header.get(header), fields):
            is_instrument_test = (statuses == _Status.TEST) & has_no_charge
            is_unfired |= ((statuses == _Status.NOT_A_BLAST) | is_instrument_test) & may_be_event
            if (is_not_fired := statuses == _Status.NOT_FIRED).any():
                is_blank = (cells.isna() | cells.eq("")).to_numpy()
                is_continuation = _find_continuation_rows(fields, is_not_fired)
                is_unfired |= is_not_fired | (is_continuation & is_blank & ~has_triggered)
    return is_unfired


def compute_firing_evidence(table: Table, columns: pd.DataFrame) -> Integers:
    """Return 1 for a row that ``columns`` call a fired blast, -1 for an uncertain one, else 0.

    Where a column says "Fired" or "Blast" on many rows, any other value makes its row uncertain.
    Elsewhere a negative keyword does, on a row that has no charge, and no id or no level.
    """
    fields, row_count = table.fields, len(columns)
    has_no_charge = _get_absent_mask(fields, "charge", row_count)
    _, has_triggered = _get_level_masks(fields, row_count)
    is_unsupported = has_no_charge & (_get_absent_mask(fields, "blast", row_count) | ~has_triggered)
    field_headers = {field.header for field in fields.values()}
    is_affirmed, is_uncertain = np.zeros((2, row_count), bool)
    for header, cells in columns.items():
        evidence = _compute_flag_evidence(cells)
        if evidence is None and cells.dtype.kind == "O" and header not in field_headers:
            values = cells.to_numpy(object)
            evidence = _compute_text_evidence(header, values, has_no_charge, is_unsupported)
        if evidence is not None:
            is_affirmed |= evidence > 0
            is_uncertain |= evidence < 0
    return np.select([is_uncertain, is_affirmed], [-1, 1], 0)


def _compute_flag_evidence(cells: pd.Series) -> Integers | None:
    """Return the evidence of a yes-or-no column such as "Fired" or "Valid"; None for any other."""
    name = _normalize_header(cells.name)
    is_fired_header = re.fullmatch(_FLAG_HEADER, name)
    if not (is_fired_header or re.fullmatch(_VALIDITY_HEADER, name)) or re.search(_NOT_FIRED, name):
        return None
    codes, flags = _factorize_flags(cells)
    if not set(flags) <= _YES_FLAGS | _NO_FLAGS | {""} or _YES_FLAGS.isdisjoint(flags):
        return None
    # A valid reading need not be of a blast, so only "Fired" affirms.
    is_yes = np.array([flag in _YES_FLAGS for flag in flags])[codes]
    return np.where(is_yes, 1 if is_fired_header else 0, -1)


def _compute_text_evidence(
    header: object, cells: Cells, has_no_charge: Flags, is_unsupported: Flags
) -> Integers | None:
    """Return the evidence of a column of text, or None if it is not about firing."""
    has_status = is_status_header(header)
    if not has_status:
        sample_evidence = map_text_shapes(sample_cells(cells, 50), _classify_evidence)
        if _Evidence.ONLY_AFFIRMING not in sample_evidence:
            return None
    evidence = map_text_shapes(cells, _classify_evidence)
    if (evidence == _Evidence.ONLY_AFFIRMING).mean() >= _MIN_AFFIRMED_FRACTION:
        is_neutral = evidence == _Evidence.BLANK
        if re.search(_FREE_TEXT_HEADER, _normalize_header(header)):
            is_neutral |= evidence == _Evidence.NEUTRAL
        return np.select([evidence >= _Evidence.AFFIRMING, is_neutral & ~has_no_charge], [1, 0], -1)
    if not has_status:
        return None
    return np.where((evidence == _Evidence.NEGATIVE) & is_unsupported, -1, 0)


def _classify_evidence(text: str) -> _Evidence:
    text = _join_words(fold_text(text[:_MAX_STATUS_LENGTH]))
    if re.fullmatch(_AFFIRMING_CELL, text):
        return _Evidence.ONLY_AFFIRMING
    if re.search(_AFFIRMING_KEYWORD, text) and not re.search(_NOT_FIRED_PHRASE, text):
        return _Evidence.AFFIRMING
    if re.search(_NEGATIVE_KEYWORD, text):
        return _Evidence.NEGATIVE
    if re.search(_ENDS_WITH_BLAST, text):
        return _Evidence.AFFIRMING
    return _Evidence.NEUTRAL if text else _Evidence.BLANK
