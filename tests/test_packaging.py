"""Portability and packaging. "make windows-check" tests the Windows download itself."""

import io
import os
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from blastwise.cli import COMMANDS
from blastwise.cli.output import print_table
from blastwise.cli.terminal import configure_transliteration, expand_wildcards
from blastwise.examples import write_examples
from blastwise.models.catalogue import CATALOGUE

ROOT = Path(__file__).parents[1]
CODE_PAGES = ["cp1252", "cp437", "cp850", "cp1250", "cp1251", "cp932", "ascii"]


def create_stream(encoding, buffer=None):
    stream = io.TextIOWrapper(buffer or io.BytesIO(), encoding, write_through=True, newline="")
    configure_transliteration(stream)
    return stream


def encode_for_console(text, encoding):
    stream = create_stream(encoding)
    stream.write(text)
    return stream.buffer.getvalue().decode(encoding)


@pytest.mark.parametrize(
    ("text", "encoding", "expected"),
    [
        ("K (R/√W)^−b", "cp1252", "K (R/sqrt(W))^-b"),
        ("K (R/∛W)^−b exp(−cR)", "cp437", "K (R/cbrt(W))^-b exp(-cR)"),
        ("K (R/∛W)^−b", "utf-8", "K (R/∛W)^−b"),
        ("École ≤ 5 kg/m³", "cp1252", "École <= 5 kg/m³"),
        ("École ≤ 5 kg/m³", "ascii", "Ecole <= 5 kg/m3"),
        ("Школа", "cp1251", "Школа"),
        ("Дом", "cp1252", r"\u0414\u043e\u043c"),
    ],
)
def test_unencodable_characters_are_transliterated(text, encoding, expected):
    assert encode_for_console(text, encoding) == expected


@given(st.text(), st.sampled_from(CODE_PAGES))
def test_transliteration_never_yields_question_mark(text, encoding):
    text = "".join(char for char in text if char not in "?？﹖︖⁇⁈⁉")
    assert "?" not in encode_for_console(text, encoding)


def test_descriptions_encode_in_cp1252():
    for text in (*COMMANDS.values(), *(model.description for model in CATALOGUE.values())):
        assert "\\" not in encode_for_console(text, "cp1252")


def test_windows_console_transliterates_only_roots(monkeypatch):
    class Console(io.BytesIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "platform", "win32")
    stream = create_stream("utf-8", Console())
    print("Школа: R/∛W", file=stream)
    assert stream.buffer.getvalue().decode() == "Школа: R/cbrt(W)\n"


def test_transliteration_preserves_table_alignment(monkeypatch):
    monkeypatch.setattr(sys, "stdout", stream := create_stream("cp1252"))
    print_table(["Law", "Error"], [["R/√W", "x"], ["linear", "x"]])
    *_, first, second = stream.buffer.getvalue().decode("cp1252").splitlines()
    assert "sqrt(W)" in first
    assert first.index("x") == second.index("x")


def test_only_matching_wildcards_are_expanded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("week [2].csv", "week [1].csv", "notes.txt"):
        Path(name).touch()
    assert expand_wildcards(["week [*.csv"]) == ["week [1].csv", "week [2].csv"]
    others = ["*", "none-*.csv", "charge=Q*", "week [1].csv", "--limit", "0.5in/s", ""]
    assert expand_wildcards(others) == others


@pytest.mark.parametrize(
    ("system", "machine", "python", "allowed"),
    [
        ("linux", "x86_64", "3.15", ["0.68.1"]),
        ("linux", "aarch64", "3.15", ["0.68.1"]),
        ("win32", "AMD64", "3.15", ["0.68.1"]),
        ("win32", "ARM64", "3.14", ["0.68.1"]),
        ("win32", "ARM64", "3.15", []),
        ("darwin", "arm64", "3.15", ["0.68.1"]),
        ("darwin", "x86_64", "3.14", []),
        ("darwin", "x86_64", "3.15", []),
    ],
)
def test_numba_is_required_only_where_wheel_exists(system, machine, python, allowed):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    environment = {"sys_platform": system, "platform_machine": machine, "python_version": python}
    assert allowed == [
        version
        for requirement in map(Requirement, project["dependencies"])
        if requirement.name == "numba" and requirement.marker.evaluate(environment)
        for version in requirement.specifier.filter(["0.62.1", "0.68.1"])
    ]


def test_unmet_requirements_use_windows_markers(tmp_path):
    main_requirements = [
        "colorama>=0.4; sys_platform == 'win32'",
        "uvloop; sys_platform != 'win32'",
        "pytest; extra == 'test'",
        "Old_Name>=2",
        "old-name>=1",
    ]
    for name, requirements in {"main": main_requirements, "old_name": []}.items():
        (directory := tmp_path / f"{name}-1.0.dist-info").mkdir()
        lines = [f"Name: {name}", "Version: 1.0", *(f"Requires-Dist: {r}" for r in requirements)]
        (directory / "METADATA").write_text("\n".join(lines))
    find_unmet_requirements = runpy.run_path(ROOT / "packaging" / "unmet.py")[
        "find_unmet_requirements"
    ]
    assert find_unmet_requirements(str(tmp_path)) == ["Old_Name>=2", "colorama>=0.4"]


@pytest.mark.skipif(os.name == "nt", reason="the stub is a shell script")
@pytest.mark.parametrize(("version", "is_accepted"), [("8.0", False), ("10.0 (Debian)", True)])
def test_find_wine_requires_version_10(tmp_path, monkeypatch, version, is_accepted):
    stub = tmp_path / "wine64"
    stub.write_text(f"#!/bin/sh\necho 'wine-{version}'\n")
    stub.chmod(0o755)
    monkeypatch.setenv("WINE", str(stub))
    find_wine = runpy.run_path(ROOT / "packaging" / "wine.py")["find_wine"]
    if is_accepted:
        assert find_wine() == str(stub)
    else:
        with pytest.raises(SystemExit, match="Wine 10 or later"):
            find_wine()


def test_bundled_python_satisfies_requires_python():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    version = runpy.run_path(ROOT / "packaging" / "build.py")["PYTHON_VERSION"]
    assert version in SpecifierSet(project["requires-python"])


@pytest.fixture
def without_numba(tmp_path):
    """Run a command where Numba is absent and output is redirected as on Windows."""
    write_examples(tmp_path)
    program = (
        "import sys; sys.modules.update(numba=None, llvmlite=None); "
        "from blastwise.cli import main; main()"
    )

    def run_command(line):
        return subprocess.run(
            [sys.executable, "-c", program, *line.split()],
            cwd=tmp_path,
            env=os.environ | {"PYTHONIOENCODING": "cp1252"},
            capture_output=True,
            encoding="cp1252",
        )

    return run_command


def test_vibration_fit_runs_without_numba(without_numba):
    result = without_numba("fit vibration.csv --model usbm")
    assert result.returncode == 0, result.stderr
    assert "(R/sqrt(W))^-" in result.stdout


@pytest.mark.parametrize(
    "line", ["fit backbreak.csv --model svr-rbf", "study backbreak backbreak.csv"]
)
def test_compiled_models_are_rejected_without_numba(without_numba, line):
    result = without_numba(line)
    assert result.returncode == 2, result.stderr
    assert "Numba, which is not installed" in result.stderr


def test_auto_skips_compiled_models_without_numba(without_numba):
    result = without_numba("fit backbreak.csv")
    assert result.returncode == 0, result.stderr
    assert "Left out: svr-linear, svr-poly, svr-rbf, elm, elm-lso. They need Numba" in result.stderr
    assert "gaussian-process" in result.stdout
