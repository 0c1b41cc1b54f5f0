"""File names that come from a request."""

from pathlib import PureWindowsPath

from hypothesis import given
from hypothesis import strategies as st

from blastwise.web.context import build_download
from blastwise.web.workspace import sanitize_file_name, sanitize_relative_path


@given(st.text())
def test_sanitized_name_is_one_path_component_and_one_header(name):
    assert PureWindowsPath(sanitize_file_name(name)).parts == (sanitize_file_name(name),)
    assert sanitize_file_name(name).strip(".")
    path = PureWindowsPath(sanitize_relative_path(name))
    assert not path.anchor
    assert ".." not in path.parts
    header = build_download(b"", name).headers["Content-Disposition"]
    assert header.isascii()
    assert header.isprintable()
    assert header.count(";") == 1
