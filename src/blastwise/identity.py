"""The comparison key for names of blasts, monitors, receptors, instruments and holes."""

import re
import unicodedata
from functools import lru_cache

_LATIN_ACCENTS = re.compile(r"[\u0300-\u036f]")
_SEPARATORS_BETWEEN_DIGITS = re.compile(r"(?<=\d)[\W_]+(?=\d)")
_LEADING_ZEROS = re.compile(r"(?<![\d.])0+(?=\d)")
_PUNCTUATION = re.compile(r"""[\s_.,;:'"‘’“”`´()\[\]#/\\–—]|(?<=\w)-|-(?!\d)""")


@lru_cache(maxsize=65_536)
def normalize_name(name: object) -> str:
    """Return the key under which two spellings of one name are equal.

    Case, accents, spaces, punctuation and leading zeros are ignored, because people and spreadsheet
    programs change them. A minus sign and a separator between digits change the number, and stay.

    >>> [normalize_name(name) for name in ("St. Mary's", "B-007", "House 1.1", "House 11")]
    ['stmarys', 'b7', 'house1.1', 'house11']
    >>> [normalize_name(name) for name in ("1.05", "1.5", 7.0, "12/03", "12-3", "-1")]
    ['1.05', '1.5', '7', '12-3', '12-3', '-1']
    """
    text = _LATIN_ACCENTS.sub("", unicodedata.normalize("NFKD", str(name))).casefold().strip()
    text = _LEADING_ZEROS.sub("", re.sub(r"^(\d+)\.0$", r"\1", text))
    separators = [
        "." if separator in (".", ",") else "-"
        for separator in _SEPARATORS_BETWEEN_DIGITS.findall(text)
    ]
    segments = [_PUNCTUATION.sub("", part) for part in _SEPARATORS_BETWEEN_DIGITS.split(text)]
    return "".join(map("".join, zip(segments, [*separators, ""], strict=True)))
