"""The keyword lists in the data files, and text folding."""

import tomllib
from importlib.resources import files

import pytest

from blastwise.io.keywords import ALIASES, compile_keywords, fold_text
from blastwise.limits import check
from blastwise.quantities import QUANTITIES
from tests.io.csv_files import read_csv_text


def load_tables(name):
    return tomllib.loads((files("blastwise.io") / "data" / f"{name}.toml").read_text("utf-8"))


def test_every_role_has_aliases():
    assert list(ALIASES) == list(QUANTITIES)


def test_every_phrase_list_compiles_and_rejects_empty_text():
    assert [name for name in load_tables("phrases") if compile_keywords(name).search("")] == []


def test_each_synonym_is_folded_and_has_one_standard_word():
    pairs = {
        (synonym, word)
        for table in load_tables("headers")["synonyms"].values()
        for word, synonyms in table.items()
        for synonym in synonyms.split()
    }
    assert len(dict(pairs)) == len(pairs)
    assert [synonym for synonym, _ in pairs if fold_text(synonym) != synonym] == []


@pytest.mark.parametrize("spelling", ["ausser", "außer"])
def test_limit_with_german_exception_blocks_pass_at_other_monitors(spelling):
    text = f"Grenzwert 5 mm/s {spelling} Kirche\nMonitor,PPV (mm/s)\nKirche,2\nSchule,8\n"
    assert check(read_csv_text(text), "20mm/s").verdict == "cannot_compare"
