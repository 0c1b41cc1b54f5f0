import re
from pathlib import Path

from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook

import blastwise as bw
from blastwise import progress

GUIDE = Path(__file__).parents[2] / "docs" / "researcher.md"
# An interrupted run leaves its progress bar, and a finished one clears it.
PROGRESS_CELLS = [
    """
bw.progress.UPDATE_INTERVAL_SECONDS = 0
calls = iter(range(4))
try:
    bw.swarm.minimize(lambda agents: agents[:, 0] + next(calls), -1, 1, "pso", iterations=9)
except StopIteration:
    pass
""",
    "bw.swarm.minimize(lambda agents: agents[:, 0], -1, 1, iterations=3);",
]


def test_guide_runs_and_displays_in_a_jupyter_kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    blocks = re.findall(r"^```python\n(.*?)^```", GUIDE.read_text("utf-8"), re.DOTALL | re.M)
    sources = [*blocks, "assert result.fun < 1e-9", *PROGRESS_CELLS]
    notebook = new_notebook(cells=[new_code_cell(source) for source in sources])
    NotebookClient(notebook, kernel_name="python3").execute(cwd=tmp_path)
    *cells, _, interrupted, finished = notebook.cells
    for cell in cells:
        assert not [output for output in cell.outputs if output.get("name") == "stdout"]
        [display] = [
            output.data for output in cell.outputs if output.output_type == "execute_result"
        ]
        expected_tag = "<table" if "pawn" in cell.source else "<img"
        assert "image/png" in display or expected_tag in display["text/html"], cell.source
    assert [output.data["text/plain"] for output in interrupted.outputs] == [
        "Searching with PSO: 3 of 9"
    ]
    assert [output.data["text/html"] for output in finished.outputs] == [""]


def test_progress_prints_nothing_outside_a_notebook(capsys, monkeypatch):
    monkeypatch.setattr(progress, "UPDATE_INTERVAL_SECONDS", 0)
    bw.swarm.minimize(lambda agents: agents[:, 0], -1, 1, iterations=3)
    assert capsys.readouterr() == ("", "")
