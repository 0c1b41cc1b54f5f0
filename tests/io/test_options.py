import inspect
import subprocess
import sys
from dataclasses import fields

import pytest

from blastwise.io import ReadingOptions, read_records

OPTION_NAMES = [option.name for option in fields(ReadingOptions)]


def test_read_records_shows_and_documents_every_option():
    assert list(inspect.signature(read_records).parameters) == ["source", *OPTION_NAMES]
    assert set(OPTION_NAMES) <= set(read_records.__doc__.splitlines())


def test_unknown_keyword_is_refused(read):
    with pytest.raises(TypeError, match="shet"):
        read("PPV\n1\n", shet="Log")


def test_each_text_option_has_a_flag(cli):
    expected = {f"--{name}".replace("_", "-") for name in OPTION_NAMES}
    expected -= {"--columns", "--overrule-units", "--data-only"}
    assert expected | {"--column"} <= set(cli("inspect", "--help").out.split())


def test_declaring_flags_does_not_import_numpy():
    code = "import sys, blastwise.cli.reading; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
