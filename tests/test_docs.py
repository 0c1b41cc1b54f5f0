"""The commands, code, output and links in the documentation."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import blastwise as bw
from blastwise.cli import COMMANDS
from blastwise.models.catalogue import CATALOGUE
from blastwise.models.laws import LAWS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(
    r"^```(console|python|csv|toml|text) ?(\S*)\n(.*?)^```", re.DOTALL | re.MULTILINE
)


def read_page(page):
    return page.read_text(encoding="utf-8")


def normalize_output(output):
    """Return the words, numbers and comparison signs, so that only layout is ignored."""
    tokens = re.findall(r"[-−]?\d+(?:[.,]\d+)*|[^\W\d]+|[<>%]", output)
    return f" {' '.join(tokens)} "


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if BLOCK.search(read_page(page)) and page.stem != "researcher"],
    ids=lambda page: page.stem,
)
def test_commands_and_code_run_as_written(page, cli, tmp_path, monkeypatch, capsys):
    """A block with a file name after its language is saved under that name.

    A text block shows what the block before it prints, and each of its lines must be in that
    output with the same figures.
    """
    monkeypatch.chdir(tmp_path)
    namespace = {}
    output = ""
    for language, file, block in BLOCK.findall(read_page(page)):
        if file:
            Path(file).write_text(block, encoding="utf-8")
        elif language == "python":
            exec(block, namespace)
            output = capsys.readouterr().out
        elif language == "text":
            for line in block.replace("...\n", "").splitlines():
                assert normalize_output(line) in normalize_output(output), f"{line}\n{output}"
        elif language == "console":
            for line in block.splitlines():
                program, *arguments = shlex.split(line, comments=True)
                result = cli(*arguments)
                output = result.out
                status = 1 if line.endswith("# exit status 1") else 0
                assert (program, result.status) == ("blastwise", status), f"{line}\n{result.err}"


def test_demo_commands_run(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    recipe = re.search(r"^demo:.*?\n\n", read_page(ROOT / "Makefile"), re.DOTALL | re.MULTILINE)[0]
    for line in re.findall(r"^\t\$\(BLASTWISE\) (.*)", recipe, re.MULTILINE):
        # The README's own test runs the studies.
        if not line.startswith("study"):
            result = cli(*shlex.split(line))
            assert result.status == 0, f"{line}\n{result.err}"
    assert len(list(Path("demo").rglob("*.html"))) >= 4


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_link_targets_exist(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read_page(page)):
        target = page.parent / file if file else page
        assert target.is_file(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", read_page(target), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_reference_pages_list_every_model_command_and_name():
    methods, reference = (
        read_page(ROOT / "docs" / name) for name in ("methods.md", "reference.md")
    )
    for model in CATALOGUE.values():
        assert f"`{model.name}`" in methods
        assert model.name not in LAWS or f"| `{model.name}` | {model.description} |" in methods
    for name in (*COMMANDS, *(name for name in bw.__all__ if not name.startswith("_"))):
        assert re.search(rf"`{name}\b", reference), name
    assert all(getattr(bw, name) for name in bw.__all__)


@pytest.mark.parametrize("line", ["at most 4 kg", "at most 49.5 kg", "at most 94 kg", "9 kg"])
def test_output_comparison_detects_different_figure(line):
    output = normalize_output("Go, with at most   49 kg per delay")
    assert normalize_output("at most 49 kg") in output
    assert normalize_output(line) not in output
