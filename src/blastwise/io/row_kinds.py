"""The rules that classify the rows under a header: data, blanks, notes, units or summaries."""

import re
from enum import StrEnum
from functools import cache
from itertools import compress

import numpy as np
import pandas as pd

from blastwise.arrays import Flags
from blastwise.io.headers import match_headers, parse_header, parse_unit_cell
from blastwise.io.keywords import EXTREMES, TITLE_TERMS, TOTALS, normalize_text, tokenize_text
from blastwise.io.parsers.cells import (
    get_cell_text,
    get_text_mask,
    is_missing,
    map_text_shapes,
    sample_cells,
)
from blastwise.io.parsers.numbers import is_number, parse_censoring_text
from blastwise.io.parsers.remarks import find_unit_outcomes
from blastwise.io.parsers.row_status import (
    find_statistics,
    has_label_keyword,
    has_limit_keyword,
    has_period,
    is_count_label,
    is_limit_label,
    is_period_label,
    is_setting_label,
    parse_statistic_label,
)
from blastwise.io.roles import LIMITS, is_numeric
from blastwise.io.stages import (
    RawColumn,
    RawTable,
    compute_value_mask,
    count_header_roles,
    is_measured,
    is_value,
)
from blastwise.io.summaries import TAIL_ROW_COUNT
from blastwise.io.table_options import TableOptions
from blastwise.quantities import BLAST_ROLES, QUANTITIES, Outcome
from blastwise.records.table import Cells, get_limited_outcome

_TOTAL = re.compile(
    r"\W*(sub|grand )?-?tota(l|ls|les|is)\b|\W*(sum|soma|average|avg|mean|media|promedio)\b",
    re.IGNORECASE,
)
_DATE_LIKE = re.compile(r"\d\W+\w+\W+\d|\d{5}|\d\W+\d{4}")
_DATE_OR_TIME = re.compile(r"\d\W\w+\W\d|\d:\d|\d{5}")
_COUNT = re.compile(r"\d+|[\d.,]+ ?%|\d+ of \d+")
_KEY_ROLES = ("blast", "date", "time")
"""The roles that identify a row as a record."""
_MAX_ID_SHAPES = 3
_MIN_KEYED_FRACTION = 0.9
"""Where fewer rows than this have an id or a date, a row without one may be a reading."""


class RowKind(StrEnum):
    """What a row is, if it is not data. The values appear in the notes."""

    BLANK = "blank"
    NOTE = "note"
    UNITS = "units"
    SUMMARY = "summary"
    LIMIT = "limit"
    SETTING = "setting"
    NUMBERING = "numbering"
    REPEATED_HEADER = "repeated header"
    OTHER_HEADER = "other header"


def find_column_outcomes(column: RawColumn, role: str) -> tuple[Outcome, ...]:
    """Return the limited outcomes that ``column`` measures or limits, by its unit or ``role``."""
    if outcomes := find_unit_outcomes(column.title):
        return outcomes
    outcome = get_limited_outcome(role) if role else None
    return (outcome,) if outcome else ()


def _get_shape(cell: object) -> str:
    """Return the text of ``cell`` in lower case, with each run of digits replaced by one 9."""
    return re.sub(r"\d+", "9", get_cell_text(cell).casefold())


def _has_digit(text: str) -> bool:
    return re.search(r"\d", text) is not None


def _is_mostly_numeric(cells: Cells) -> bool:
    if cells.dtype != object:
        return True
    filled = [cell for cell in sample_cells(cells, 30) if get_cell_text(cell)]
    return 2 * sum(map(is_value, filled)) >= max(len(filled), 1)


def _is_repeated_header(text: str, column: RawColumn) -> bool:
    """Return whether ``text`` is the header of ``column``, in the same words or in others."""
    meaning = parse_header(text)
    has_same_role = column.role in meaning.roles and is_numeric(column.role)
    if has_same_role and meaning.unit in (None, column.meaning.unit):
        return True
    return normalize_text(text) in map(normalize_text, (column.header, *column.lines))


def _has_measurements(table: RawTable, options: TableOptions) -> bool:
    """Return whether ``table`` records fired blasts, and is no list of plans or receptors."""
    user_columns = {role: name for role, name in options.columns.items() if name.strip()}
    # A wide log may head its columns with nothing but a monitor's name and a unit.
    unit_only_count = sum(
        not column.role and bool(find_unit_outcomes(column.title)) for column in table.columns
    )
    has_location = table.roles & {"monitor", "distance", "monitor_x"}
    if unit_only_count > 1 and not (user_columns or has_location):
        return True
    headers = [column.header for column in table.columns]
    user_headers = {
        header for name in user_columns.values() for header in match_headers(name, headers)
    }
    return any(map(is_measured, user_columns)) or any(
        column.header not in user_headers
        and is_measured(column.role)
        # T, L and MIC are as likely to be stemming, length and charge.
        and BLAST_ROLES.isdisjoint(column.meaning.roles)
        and any(map(is_value, sample_cells(column.cells)))
        for column in table.columns
    )


def _get_effective_role(column: RawColumn, options: TableOptions) -> str:
    user_roles = [
        role
        for role, name in options.columns.items()
        if name.strip() and match_headers(name, [column.header])
    ]
    return user_roles[-1] if user_roles else column.role


class RowClassifier:
    """Finds the few rows that may not be data with vectorised tests, then applies rules to each.

    ``index`` is always the zero-based index of a row, and ``column`` that of a column.
    """

    def __init__(self, table: RawTable, options: TableOptions) -> None:
        self.table = table
        self.row_count = len(table.rows)
        self.is_list = not _has_measurements(table, options)
        self.cells = [column.cells for column in table.columns]
        self.is_numeric = [_is_mostly_numeric(cells) for cells in self.cells]
        self.roles = [_get_effective_role(column, options) for column in table.columns]
        self.outcomes = list(map(find_column_outcomes, table.columns, self.roles, strict=True))
        self._get_varying_labels = cache(self._find_varying_labels)

    def get_texts(self, index: int) -> list[str]:
        """Return the text of each cell of a row."""
        return [get_cell_text(cells[index]) for cells in self.cells]

    def has_only_levels(self, index: int) -> bool:
        """Return whether every number in a row is in a column of readings or limits."""
        pairs = zip(self.get_texts(index), self.outcomes, strict=True)
        return all(outcomes for text, outcomes in pairs if is_number(text))

    def classify_rows(self, *, is_frame: bool) -> dict[int, RowKind]:
        """Return the kind of each row that is not data, by index."""
        kinds = self._classify_labelled_rows()
        limits = [index for index, kind in kinds.items() if kind is RowKind.LIMIT]
        for index in self._find_valueless_rows():
            follows_gap = kinds.get(index - 1) in (RowKind.BLANK, RowKind.NOTE, RowKind.SUMMARY)
            is_in_footer = follows_gap and index > self.row_count - TAIL_ROW_COUNT
            if kind := self._classify_valueless_row(index, is_in_footer):
                kinds[index] = kind
        if not is_frame:
            kinds |= dict.fromkeys(self._find_numbering_rows(), RowKind.NUMBERING)
        # A list has a row for everything that needs an answer, so it has no headings or footers.
        if not self.is_list:
            blanks = [index for index, kind in kinds.items() if kind is RowKind.BLANK]
            notes = [*self._find_footers(blanks), *self._find_free_text()]
            kinds = dict.fromkeys(notes, RowKind.NOTE) | kinds
            kinds |= dict.fromkeys(self._find_period_headings(), RowKind.NOTE)
            kinds |= dict.fromkeys(self._find_setting_rows(), RowKind.SETTING)
            kinds |= dict.fromkeys(limits, RowKind.LIMIT)
        return kinds | dict.fromkeys(self._find_final_summaries(kinds), RowKind.SUMMARY)

    def _has_other_key(self, index: int, column: int) -> bool:
        """Return whether a row has an id, a date or a time outside ``column``."""
        return any(
            get_cell_text(self.cells[other][index])
            for other, role in enumerate(self.roles)
            if role in _KEY_ROLES and other != column
        )

    # Rows with a label such as "Limit", "Trigger level" or "Monthly average", anywhere.

    def _classify_labelled_rows(self) -> dict[int, RowKind]:
        label_columns: dict[int, int] = {}
        is_unlabelled = np.ones(self.row_count, bool)
        for column, cells in enumerate(self.cells):
            is_text = cells.dtype == object and not (column and self.is_numeric[column])
            if is_text and (column < 3 or self.roles[column] == "monitor"):
                indices = np.flatnonzero(map_text_shapes(cells, has_label_keyword))
                label_columns = dict.fromkeys(indices.tolist(), column) | label_columns
                is_unlabelled[indices] = False
        if not label_columns:
            return {}
        is_keyed = self._are_rows_keyed(is_unlabelled)
        return {
            index: kind
            for index, column in label_columns.items()
            if (kind := self._classify_label(index, column, is_keyed))
        }

    def _are_rows_keyed(self, row_mask: Flags) -> bool:
        """Return whether nearly all the non-blank rows in ``row_mask`` have an id or a date."""
        rows = [self.get_texts(index) for index in sample_cells(np.flatnonzero(row_mask), 50)]
        is_key = [role in _KEY_ROLES for role in self.roles]
        has_key = [any(compress(texts, is_key)) for texts in rows if any(texts)]
        return bool(has_key) and sum(has_key) >= _MIN_KEYED_FRACTION * len(has_key)

    def _classify_label(self, index: int, column: int, is_keyed: bool) -> RowKind | None:
        label = get_cell_text(self.cells[column][index])
        if _TOTAL.match(label) and self._is_summary(index, is_at_end=False):
            return RowKind.SUMMARY
        if self.is_list:
            return None
        if has_limit_keyword(label):
            return RowKind.LIMIT if self._is_limit_row(index, column, is_keyed) else None
        if is_setting_label(label) and self._is_instrument_setting(index, column, is_keyed):
            return RowKind.NOTE
        return RowKind.SUMMARY if self._is_period_statistic(index, column, is_keyed) else None

    def _is_label_only_column(self, column: int) -> bool:
        """Return whether text in ``column``, on a row with no other key, can only be a label."""
        role = self.roles[column]
        return role in ("date", "time") or (role == "blast" and "date" in self.roles)

    def _find_varying_labels(self, column: int) -> set[object]:
        """Return the cells of ``column`` that occur on rows with different levels."""
        levels = pd.DataFrame(dict(enumerate(compress(self.cells, self.outcomes))))
        labels = levels.assign(label=self.cells[column]).drop_duplicates()["label"]
        return set(labels[labels.duplicated()])

    def _has_constant_levels(self, index: int, column: int) -> bool:
        """Return whether a label always has the same levels. A monitor's readings vary."""
        return self.cells[column][index] not in self._get_varying_labels(column)

    def _is_limit_row(self, index: int, column: int, is_keyed: bool) -> bool:
        """Return whether a row with a limit keyword in ``column`` states a limit.

        A blast may be called "Limit shot", and a monitor "Site limit" or "Límite".
        """
        role = self.roles[column]
        label = get_cell_text(self.cells[column][index])
        tokens = set(tokenize_text(label))
        if role == "blast" and "blast" in tokens and "%" not in tokens:
            return False
        if role in _KEY_ROLES and is_limit_label(label):
            return True
        if self._has_other_key(index, column) or not self.has_only_levels(index):
            return False
        if role in _KEY_ROLES:
            return self._is_label_only_column(column)
        is_limit = is_keyed and is_limit_label(label) and "site" not in tokens
        return is_limit and self._has_constant_levels(index, column)

    def _is_instrument_setting(self, index: int, column: int, is_keyed: bool) -> bool:
        if not (is_keyed or self._is_label_only_column(column)):
            return False
        other_roles = set(compress(self.roles, self.get_texts(index))) - {self.roles[column]}
        if other_roles & {*_KEY_ROLES, "monitor"} or not self.has_only_levels(index):
            return False
        return not any(self.outcomes) or self._has_constant_levels(index, column)

    def _is_period_statistic(self, index: int, column: int, is_keyed: bool) -> bool:
        label = get_cell_text(self.cells[column][index])
        is_blast_column = self.roles[column] == "blast"
        is_statistic = bool(parse_statistic_label(label))
        if is_statistic and is_blast_column and has_period(label):
            return True
        if self._has_other_key(index, column):
            return False
        is_average = "average" in find_statistics(label)
        if self._is_label_only_column(column):
            return is_statistic or is_average
        is_unambiguous = is_statistic and (is_average or has_period(label))
        return is_unambiguous and (is_blast_column or is_keyed)

    # Rows with no number and no date.

    def _find_valueless_rows(self) -> list[int]:
        indices = np.arange(self.row_count)
        # The numeric columns come first, because they eliminate the most rows.
        for column in np.argsort(np.logical_not(self.is_numeric), kind="stable"):
            indices = indices[~compute_value_mask(self.cells[column][indices])]
        return indices.tolist()

    def _classify_valueless_row(self, index: int, is_in_footer: bool) -> RowKind | None:
        """Return the kind of a row with no value, or None if it is an unfilled data row."""
        texts = self.get_texts(index)
        filled = list(filter(None, texts))
        if not filled:
            return RowKind.BLANK
        if any(map(parse_censoring_text, filled)):
            return None
        if kind := self._classify_header_like_row(texts):
            return kind
        if all(map(is_missing, filled)):
            is_ruler = len(filled) > 1 and set("".join(filled)) == {"-"} and "--" in filled[0]
            return RowKind.BLANK if is_ruler else None
        is_single_text = len(set(filled)) == 1
        if filled[0].startswith(("# ", "//", "```")) or filled[0].endswith(":"):
            return RowKind.NOTE
        if filled[0].startswith("*") and (is_single_text or not self.is_list):
            return RowKind.NOTE
        if is_single_text and len(texts) > 1:
            is_note = self._is_note_text(filled[0], texts.index(filled[0]), is_in_footer)
            return RowKind.NOTE if is_note else None
        return None

    def _classify_header_like_row(self, texts: list[str]) -> RowKind | None:
        pairs = zip(texts, self.table.columns, strict=True)
        if all(_is_repeated_header(text, column) for text, column in pairs if text):
            return RowKind.REPEATED_HEADER
        filled_count = sum(map(bool, texts))
        unit_count = sum(bool(parse_unit_cell(text)) for text in compress(texts, self.is_numeric))
        if 2 * unit_count >= filled_count:
            return RowKind.UNITS
        if count_header_roles([text for text in texts if len(text) > 1]) >= max(
            2, filled_count / 2
        ):
            return RowKind.OTHER_HEADER
        return None

    def _is_note_text(self, text: str, column: int, is_in_footer: bool) -> bool:
        """Return whether ``text``, the only one in its row, is a note and not a record."""
        roles = self.table.columns[column].meaning.roles
        kinds = {QUANTITIES[role].kind for role in roles}
        # A word in place of a measurement is a failed reading, which must be accounted for.
        if self.is_numeric[column] and "outcome" not in kinds:
            return True
        tokens = [token for token in tokenize_text(text) if not re.fullmatch(r"20\d\d", token)]
        if "time" in kinds and len(tokens) == 1 and tokens[0] in TITLE_TERMS:
            return True
        # A receptor may have only its name, and a long one.
        may_be_name = self.is_list and "monitor" in roles
        max_word_count = 6 if may_be_name and not is_in_footer else 3
        is_sentence = len(text.split()) > max_word_count or ": " in text or text.startswith("#")
        return is_sentence or (is_in_footer and not may_be_name)

    # Headings, footers and the parts of a printed form.

    def _find_period_headings(self) -> list[int]:
        """Return the rows that hold only the name of a period, in the first column."""
        if len(self.cells) < 2 or self.cells[0].dtype != object:
            return []
        labels = self.cells[0]
        is_alone = np.ones(self.row_count, bool)
        for cells in reversed(self.cells[1:]):
            remaining = cells[is_alone]
            is_blank = pd.isna(remaining)
            if cells.dtype == object:
                # A heading that is merged across the table repeats in each column.
                is_blank |= (remaining == "") | (remaining == labels[is_alone])
            is_alone[is_alone] = is_blank
        if not is_alone.any():
            return []
        # "Q3" among ids such as "Q2" is a blast without a reading.
        has_ids = self.roles[0] in ("blast", "date")
        id_shapes = set(map(_get_shape, sample_cells(labels[~is_alone]))) if has_ids else set()
        return [
            index
            for index in np.flatnonzero(is_alone).tolist()
            if is_period_label(get_cell_text(labels[index]))
            and _get_shape(labels[index]) not in id_shapes
        ]

    def _get_dated_mask(self) -> Flags:
        dates = self.cells[self.roles.index("date")]
        is_dated = pd.notna(dates)
        if dates.dtype == object:
            is_date_like = map_text_shapes(dates, lambda text: bool(_DATE_LIKE.search(text))) > 0
            is_dated &= is_date_like | ~get_text_mask(dates)
        return is_dated

    def _find_free_text(self) -> list[int]:
        """Return the rows of a dated log whose first cell is unlike its ids, and that hold no data.

        They are headings such as "North pit", and signatures. A row with a number, a level or a
        monitor may be a reading, and a log whose ids have no common form gives no evidence.
        """
        ids = self.cells[0]
        if (
            self.roles[0] not in ("blast", "date")
            or "date" not in self.roles
            or ids.dtype != object
        ):
            return []
        is_dated = self._get_dated_mask()
        dated_ids = [cell for cell in sample_cells(ids[is_dated]) if get_cell_text(cell)]
        id_shapes = set(map(_get_shape, dated_ids))
        has_common_form = len(id_shapes) <= _MAX_ID_SHAPES and all(map(_has_digit, id_shapes))
        if len(dated_ids) < 3 or not has_common_form:
            return []

        def is_unlike_ids(text: str) -> bool:
            is_phrase = " " in text.strip() or not _has_digit(text)
            has_record_token = {"blast", "monitor", "reading"}.intersection(tokenize_text(text))
            return is_phrase and not has_record_token and _get_shape(text) not in id_shapes

        candidates = np.flatnonzero(~is_dated & (map_text_shapes(ids, is_unlike_ids) > 0))
        return list(filter(self._is_label_without_data, candidates.tolist()))

    def _is_label_without_data(self, index: int) -> bool:
        texts = self.get_texts(index)
        has_data = any(
            role == "monitor" or is_measured(role) for role in compress(self.roles, texts)
        )
        return bool(texts[0]) and not (has_data or any(map(is_number, texts)))

    def _find_setting_rows(self) -> list[int]:
        """Return the first and last rows that give each monitor's limit or distance."""
        if self.cells[0].dtype != object:
            return []
        indices = range(self.row_count)
        return [
            index
            for index in {*indices[:5], *indices[-TAIL_ROW_COUNT:]}
            if not _has_digit(label := get_cell_text(self.cells[0][index]))
            and len(label) > 1
            and {*LIMITS, "distance"}.intersection(parse_header(label).roles)
            and any(map(is_number, self.get_texts(index)))
            and not self._has_other_key(index, 0)
        ]

    def _find_numbering_rows(self) -> list[int]:
        """Return a form's row of column numbers, and its numbered last rows that are unfilled."""
        indices = []
        if self.row_count > 1 and len(self.cells) > 3:
            column_numbers = [str(number + 1) for number in range(len(self.cells))]
            if [text.strip("()") for text in self.get_texts(0)] == column_numbers:
                indices.append(0)
        if self.is_list or self.table.columns[0].role:
            return indices
        for index in range(self.row_count - 1, 0, -1):
            number, *others = self.get_texts(index)
            previous_number = get_cell_text(self.cells[0][index - 1])
            is_consecutive = number.isdecimal() and previous_number == str(int(number) - 1)
            if not is_consecutive or set(others) - {"", "#DIV/0!", "#NUM!"}:
                break
            indices.append(index)
        return indices

    def _find_footers(self, blank_indices: list[int]) -> list[int]:
        """Return the last rows of a log that hold a count, or text under a gap and no reading."""
        start = max(self.row_count - TAIL_ROW_COUNT, 0) + 1
        gap = min((index for index in blank_indices if index >= start), default=self.row_count)
        return [
            index for index in range(start, self.row_count) if self._is_footer(index, index > gap)
        ]

    def _is_footer(self, index: int, is_under_gap: bool) -> bool:
        label, *others = self.get_texts(index)
        values = list(filter(None, others))
        roles = list(compress(self.roles[1:], others))
        has_date = any(
            role in ("date", "time") and _DATE_OR_TIME.search(text)
            for role, text in zip(roles, values, strict=True)
        )
        if is_count_label(label) and not has_date and all(map(_COUNT.fullmatch, values)):
            is_phrase = not _has_digit(label) or len(label.split()) > 2
            if is_phrase and (is_under_gap or self.roles[0] != "monitor"):
                return True
        if not is_under_gap or _has_digit(label):
            return False
        return self._is_signature(label, roles, has_date)

    def _is_signature(self, label: str, filled_roles: list[str], has_date: bool) -> bool:
        """Return whether a footer row is one such as "Date, 1 May" or "Prepared by, J. Smith"."""
        if parse_header(label).roles == ("date",) and len(filled_roles) == 1:
            return True
        if any(not role or is_measured(role) for role in filled_roles):
            return False
        if self.roles[0] == "date":
            return " " in label or label.endswith(":")
        has_text_for_date = filled_roles == ["date"] and not has_date
        return self.roles[0] == "blast" and bool(label) and has_text_for_date

    # Totals and other statistics.

    def _find_final_summaries(self, kinds: dict[int, RowKind]) -> list[int]:
        """Return the labelled statistics below the last complete row that ``kinds`` lacks."""
        unclassified = (index for index in reversed(range(self.row_count)) if index not in kinds)
        summaries = []
        for checked_count, index in enumerate(unclassified, start=1):
            if self._is_summary(index, is_at_end=True):
                summaries.append(index)
                continue
            is_complete = all(compress(self.get_texts(index), self.is_numeric))
            if is_complete or checked_count > TAIL_ROW_COUNT:
                break
        return summaries

    def _parse_text_cells(self, index: int) -> dict[int, frozenset[str]]:
        """Return the statistics that each text cell of a row names, by column."""
        # "SD" is a word for a missing value, except as a row's label.
        return {
            column: parse_statistic_label(text)
            for column, text in enumerate(self.get_texts(index))
            if not is_number(text) and (not is_missing(text) or (column, text) == (0, "SD"))
        }

    def _is_summary(self, index: int, *, is_at_end: bool) -> bool:
        texts = self.get_texts(index)
        labels_by_column = self._parse_text_cells(index)
        labels = frozenset().union(*labels_by_column.values())
        if not labels:
            return len(labels_by_column) == 1 and self._is_total(index, *labels_by_column)
        column = next(filter(labels_by_column.get, labels_by_column))
        # After other cells of its row, "average" is a remark on the rock or the weather.
        is_leading = self.is_numeric[column] or not any(texts[:column])
        is_unnamed_column = self.table.columns[column].header.startswith("@")
        if not (is_leading or "total" in labels or is_unnamed_column):
            return False
        has_only_statistics = all(labels_by_column.values())
        if labels & TOTALS:
            return has_only_statistics or (is_at_end and "" in texts)
        if labels <= EXTREMES and not self._can_be_extremum(index):
            return False
        return is_at_end and has_only_statistics and not self._is_name_used_above(index, column)

    def _is_total(self, index: int, column: int) -> bool:
        """Return whether a row is one such as "Total for March", and no receptor of that name."""
        texts = self.get_texts(index)
        return (
            _TOTAL.match(texts[column]) is not None
            and (self.is_numeric[column] or "" in texts)
            and any(map(is_number, texts))
            and not self._is_name_used_above(index, column)
            and all(set(LIMITS).isdisjoint(other.meaning.roles) for other in self.table.columns)
        )

    def _can_be_extremum(self, index: int) -> bool:
        """Return whether a row repeats values from above, or follows a gap or a statistic."""
        previous_texts = self.get_texts(index - 1)
        if not any(previous_texts) or any(map(parse_statistic_label, previous_texts)):
            return True
        is_repeated = [
            (cells[:index] == cells[index]).any() for cells in compress(self.cells, self.is_numeric)
        ]
        return 2 * sum(is_repeated) > len(is_repeated)

    def _is_name_used_above(self, index: int, column: int) -> bool:
        """Return whether a label occurs in an earlier row, as that of a monitor called Max does."""
        cells = self.cells[column]
        return not self.is_numeric[column] and bool((cells[:index] == cells[index]).any())
