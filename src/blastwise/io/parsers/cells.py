"""Cells as text, names and categories, and the grouping that makes long columns fast to parse."""

import datetime as dt
import re
import unicodedata
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from blastwise.arrays import Flags, Integers
from blastwise.io.keywords import NO_TERMS, YES_TERMS, get_terms, normalize_text
from blastwise.records.table import Cells

YES, NO = "yes", "no"

_SEPARATOR = "\x1f"
_TO_ASCII = (
    {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}  # Full-width forms.
    | dict.fromkeys(map(ord, "\u00a0\u2007\u2009\u202f\u3000"), ord(" "))
    | str.maketrans("−–—≤≥’", "---<>'")
)
_DIGITS_TO_NINE = str.maketrans("012345678", "9" * 9)
_ESCAPED_FORMULA = re.compile(r"^'(?=[=+\-@])")
_MISSING_TERMS = get_terms("missing")
_PRESPLIT = "pre(?:split(?:ting|ted)?|shear|corte|fissuramento)"
_AMBIGUOUS_LETTERS = frozenset("xosj")
"""Letters that mean yes in some language, but may also name a zone or a wall, as S and N do."""


def get_cell_text(cell: object) -> str:
    """Return a cell as a spreadsheet displays it, on one line."""
    if isinstance(cell, str):
        text = " ".join(unicodedata.normalize("NFC", cell).split())
        return _ESCAPED_FORMULA.sub("", text)
    if pd.isna(cell) is True:
        return ""
    if isinstance(cell, float | np.floating):
        return f"{cell:.15g}"
    if isinstance(cell, dt.datetime):
        return str(cell).removesuffix(" 00:00:00")
    return str(cell)


def quote_cell(cell: object) -> str:
    """Return a cell's text in quotes, truncated to 40 characters, for a message."""
    text = get_cell_text(cell)
    return repr(text if len(text) <= 40 else f"{text[:37]}...")


def extract_alphanumerics(text: str) -> str:
    """Return the letters and digits of ``text``, case-folded and without accents."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKD", text).casefold())


def is_missing(text: str) -> bool:
    """Return whether ``text`` is blank, a dash, or a placeholder such as N/A."""
    return not text.strip().strip("-–—?.") or extract_alphanumerics(text) in _MISSING_TERMS


def get_text_mask(cells: Cells) -> Flags:
    """Return a mask of the cells that are strings."""
    if pd.api.types.infer_dtype(cells, skipna=False) == "string":
        return np.ones(len(cells), bool)
    return np.fromiter((isinstance(cell, str) for cell in cells), bool, len(cells))


def sample_cells(cells: Cells, size: int = 200) -> Cells:
    """Return evenly spaced cells: from ``size`` to twice as many, or all of a short column."""
    return cells[:: max(len(cells) // size, 1)]


def _join_texts(texts: Cells) -> str:
    """Return ``texts`` as one string, so that one call can translate them all."""
    joined = _SEPARATOR.join(texts.tolist())
    if joined.count(_SEPARATOR) < len(texts):
        return joined
    return _SEPARATOR.join(text.replace(_SEPARATOR, " ") for text in texts)


def _factorize_shapes(joined: str) -> tuple[Integers, Cells]:
    """Return a code for each of the joined texts, and the shape that each code stands for."""
    return pd.factorize(np.array(joined.translate(_DIGITS_TO_NINE).split(_SEPARATOR), object))


def group_by_shape(cells: Cells, is_text: Flags) -> Iterator[tuple[Integers, Cells]]:
    """Yield the indices and the texts of each group of cells that differ only in their digits.

    A column has few shapes, such as ``99,9 kg``. A parser runs its grammar on one cell of each, and
    slices the others at the same offsets. Typographic signs and spaces are converted to ASCII.
    """
    indices = np.flatnonzero(is_text)
    if not len(indices):
        return
    texts = cells[indices]
    joined = _join_texts(texts)
    if not joined.isascii():
        joined = joined.translate(_TO_ASCII)
        texts = np.array(joined.split(_SEPARATOR), object)
    # A zero before the mark is part of the shape: 0,250 cannot be 250, but 1,250 may be 1250.
    codes, shapes = _factorize_shapes(joined.replace("0,", "\x1e,").replace("0.", "\x1e."))
    order = np.argsort(codes.astype(np.min_scalar_type(len(shapes))), kind="stable")
    for group in np.split(order, np.cumsum(np.bincount(codes))[:-1]):
        yield indices[group], texts[group]


def map_text_shapes(cells: Cells, classify: Callable[[str], int]) -> Integers:
    """Return ``classify`` of each text cell with its digits replaced by 9, and 0 for other cells.

    ``classify`` runs once for each distinct shape, so a million ids or dates cost a few calls.
    """
    codes, distinct = pd.factorize(cells)
    results = np.zeros(len(distinct) + 1, np.int64)
    indices = np.flatnonzero(get_text_mask(distinct))
    if len(indices):
        shape_codes, shapes = _factorize_shapes(_join_texts(distinct[indices]))
        results[indices] = np.array([classify(shape) for shape in shapes])[shape_codes]
    return results[codes]


def read_labels(cells: Cells) -> Cells:
    """Return each cell as a name, or None if it is blank.

    Names that differ only in case or spaces take the spelling that comes first.
    """
    codes, distinct = pd.factorize(cells)
    spellings: dict[str, str | None] = {"": None, "-": None, "n/a": None, "#n/a": None}
    names = []
    for cell in distinct.tolist():
        # Ids are often all distinct, so integers and ASCII text skip Unicode normalisation.
        is_simple = type(cell) is int or (type(cell) is str and cell.isascii() and "'" not in cell)
        text = " ".join(str(cell).split()) if is_simple else get_cell_text(cell)
        if text.endswith(".0") and text[:-2].isdigit():
            text = text[:-2]
        key = (text.lower() if is_simple else normalize_text(text)).replace(" ", "")
        names.append(spellings.setdefault(key, text))
    return np.array([*names, None], object)[codes]


def normalize_category(cell: object) -> str:
    """Return a category's name without case, accents or spacing. A trailing sign is kept.

    >>> tuple(map(normalize_category, (" Calíza  Dura", "caliza-dura", "B-")))
    ('calizadura', 'calizadura', 'b-')
    """
    text = unicodedata.normalize("NFKD", get_cell_text(cell)).casefold()
    text = re.sub(r"(?<=\d)\.0$|(?<=\D)\.$", "", text)
    return re.sub(r"[\u0300-\u036f\ufe0f\s_]|(?<=[^\W\d])-(?=\w)", "", text)


_BOOLEAN_VALUES = {normalize_category(term): YES for term in YES_TERMS} | {
    normalize_category(term): NO for term in NO_TERMS
}


def parse_yes_no(cell: object) -> str | None:
    """Return ``YES`` or ``NO`` for a cell that states either, else None. "Presplit" means yes.

    >>> [parse_yes_no(cell) for cell in ("Sí", "NÃO", True, 0.0, "no pre-split", "partly")]
    ['yes', 'no', 'yes', 'no', 'no', None]
    """
    key = normalize_category(cell)
    remainder = re.sub(_PRESPLIT, "", key)
    return YES if key and not remainder else _BOOLEAN_VALUES.get(remainder)


def read_categories(cells: Cells, *, yes_or_no: bool = False) -> Cells:
    """Return the first spelling of each cell's category, or None for a missing one.

    Every word for yes or no becomes ``YES`` or ``NO`` if ``yes_or_no`` is set, or if the column has
    both and nothing else.
    """
    codes, distinct = pd.factorize(np.asarray(cells, object))
    texts = [get_cell_text(cell) for cell in distinct]
    is_boolean = yes_or_no or _is_boolean_column(texts)
    spellings: dict[str, str] = {}
    names: list[str | None] = []
    for text in texts:
        if is_boolean and (value := parse_yes_no(text)):
            names.append(value)
        elif is_missing(text):
            names.append(None)
        else:
            names.append(spellings.setdefault(normalize_category(text), text))
    return np.array([*names, None], object)[codes]


def _is_boolean_column(texts: list[str]) -> bool:
    # "None" is a missing value in a column of numbers, but means no here.
    filled = [text for text in texts if parse_yes_no(text) or not is_missing(text)]
    unambiguous = [text for text in filled if normalize_category(text) not in _AMBIGUOUS_LETTERS]
    return set(map(parse_yes_no, unambiguous)) == {YES, NO} and all(map(parse_yes_no, filled))
