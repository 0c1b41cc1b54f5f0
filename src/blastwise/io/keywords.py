"""Text normalisation, and the keyword lists that normalised text is compared with.

The lists are in ``io/data``, by language: ``headers.toml`` has the aliases and synonyms of headers,
``terms.toml`` sets of single words, and ``phrases.toml`` patterns. A pattern is compiled on first
use, because most commands need only a few.
"""

import re
import tomllib
import unicodedata
from difflib import get_close_matches
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

MAX_TEXT_LENGTH = 2000
"""The number of leading characters of a text that are searched for keywords."""

_DATA_DIRECTORY = Path(__file__).parents[1] / "io" / "data"
_COMPONENT_TOKENS = ("transverse", "vertical", "longitudinal")


@cache
def _load_tables(name: str) -> dict[str, Any]:
    return tomllib.loads((_DATA_DIRECTORY / f"{name}.toml").read_text(encoding="utf-8"))


@cache
def get_terms(*names: str) -> frozenset[str]:
    """Return the words of the named tables of ``terms.toml``, in all languages."""
    tables = _load_tables("terms")
    return frozenset(" ".join(text for name in names for text in tables[name].values()).split())


def get_description_headers() -> dict[str, list[str]]:
    """Return the headers of each text column that reports quote."""
    return _load_tables("headers")["descriptions"]


def get_phrases(name: str) -> list[str]:
    """Return the entries of one table of ``phrases.toml``, in all languages."""
    languages = _load_tables("phrases")[name].values()
    return list(dict.fromkeys(phrase for phrases in languages for phrase in phrases))


def build_alternation(name: str) -> str:
    """Return a regular expression, without word boundaries, for any phrase of one table."""
    return f"(?:{'|'.join(get_phrases(name))})".replace("*", "[a-z]*")


def build_keyword_pattern(name: str) -> str:
    """Return a regular expression for any phrase of one table as whole words of folded text.

    A space in a phrase also matches a hyphen.
    """
    return f"(?<![a-z]){build_alternation(name).replace(' ', '[ -]')}(?![a-z])"


@cache
def compile_keywords(name: str) -> re.Pattern[str]:
    """Return ``build_keyword_pattern(name)``, compiled."""
    return re.compile(build_keyword_pattern(name))


def has_keyword(folded_text: str, name: str) -> bool:
    """Return whether a result of ``fold_text`` contains a phrase of the table ``name``.

    >>> has_keyword(fold_text("Geófono mal-acoplado"), "warning")
    True
    """
    return compile_keywords(name).search(folded_text) is not None


def normalize_text(text: str) -> str:
    """Return ``text`` without differences of case, character width and spacing."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _fold_characters(text: str) -> str:
    return re.sub(r"[\u0300-\u036f'’]", "", unicodedata.normalize("NFKD", text).casefold())


def fold_text(text: str) -> str:
    """Return up to ``MAX_TEXT_LENGTH`` characters, case-folded and without accents or apostrophes.

    >>> fold_text("Außer der Mühle")
    'ausser der muhle'
    """
    return _fold_characters(text[:MAX_TEXT_LENGTH])


def split_words(text: str) -> list[str]:
    """Return the folded words and numbers of ``text``, with ``/`` and ``#`` spelt out."""
    text = _fold_characters(text.replace("°", "o").replace("ı", "i"))
    return re.findall(r"[^\W\d_]+|\d+|[√^%]", text.replace("/", " per ").replace("#", " number "))


@lru_cache(maxsize=4096)
def normalize_token(word: str) -> str:
    """Return the standard word for a synonym or a misspelt component, and otherwise ``word``."""
    if word in SYNONYMS or not 6 < len(word) < 15:
        return SYNONYMS.get(word, word)
    # If a misspelt component were missed, the other two would be taken for all three.
    matches = get_close_matches(word, _COMPONENT_TOKENS, n=1, cutoff=0.84)
    return matches[0] if matches else word


def tokenize_text(text: str) -> list[str]:
    """Return the standard words of ``text``, without stop words.

    >>> tokenize_text("Carga máx./retardo")
    ['charge', 'max', 'per', 'delay']
    """
    return [normalize_token(word) for word in split_words(text) if word not in _STOP_WORDS]


ALIASES: dict[str, list[str]] = _load_tables("headers")["aliases"]
"""The headers that name each role."""
SYNONYMS: dict[str, str] = {
    synonym: word
    for table in _load_tables("headers")["synonyms"].values()
    for word, synonyms in table.items()
    for synonym in synonyms.split()
}
"""The standard word for each abbreviation or translation."""
PARTIAL_LANGUAGE_TERMS = frozenset(
    synonym
    for language, table in _load_tables("headers")["synonyms"].items()
    if language not in ("en", "es", "pt")
    for synonym in " ".join(table.values()).split()
)
"""The synonyms from languages of which only the main columns' words are known."""
_STOP_WORDS = get_terms("stop_words")

# The lists that the reader's stages use. The data files describe each.
AIRBLAST_TERMS = get_terms("airblast")
AXES = get_terms("axes")
CALIBRATION = get_terms("calibration")
DITTO = tuple(sorted(get_terms("ditto")))
EXTREMES = get_terms("extremes")
INSTRUMENT_SETTINGS = get_terms("instrument_settings")
LIMIT_TERMS = get_terms("limit")
LOCATION_TERMS = get_terms("location")
MONTHS = get_terms("months")
NAME_PREFIX_TERMS = get_terms("name_prefixes")
NEUTRAL = get_terms("neutral")
NO_TERMS = get_terms("no")
NOT_READINGS = get_terms("not_readings")
OTHER_NUMBERS = get_terms("other_numbers")
OTHER_UNIT_TERMS = get_terms("unknown_units")
OTHER_UNITS = get_terms("other_units")
READING_TERMS = get_terms("reading")
REMARKS = get_terms("remarks")
SETTING_QUALIFIERS = get_terms("setting_qualifiers")
STATISTICS = get_terms("totals", "extremes", "statistics")
TARGETS = get_terms("targets")
TITLE_TERMS = get_terms("months", "title")
TOTALS = get_terms("totals")
VIBRATION_TERMS = get_terms("vibration")
YES_TERMS = get_terms("yes")
CONDITION = compile_keywords("condition")
INEXACT = compile_keywords("inexact")
OTHER_MONITORS = compile_keywords("other_monitors")
