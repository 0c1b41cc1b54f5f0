"""Kernel compilation, with and without a writable cache directory."""

import os
import subprocess
import sys

import pytest

from blastwise.compiled.jit import kernel, subroutine

PROGRAM = """
from blastwise.compiled.jit import kernel

@kernel
def compute_square(value):
    return value * value

print(compute_square(7))
"""


@pytest.mark.skipif(os.name == "nt", reason="the user's cache directory is not set by HOME")
def test_kernel_is_cached_only_if_a_directory_is_writable(tmp_path):
    for name in ("writable", "blocked"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "square.py").write_text(PROGRAM)
    # A file at the directory's path blocks even root, which ignores permissions.
    blocker = tmp_path / "blocked" / "__pycache__"
    blocker.touch()
    variables = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(blocker))
    command = [sys.executable, "-c", "import writable.square, blocked.square"]
    result = subprocess.run(
        command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True
    )
    assert result.stdout == "49\n49\n", result.stderr
    assert [index.parts[-3] for index in tmp_path.rglob("*.nbi")] == ["writable"]


def test_subroutine_has_one_specialisation_and_no_machine_code_of_its_own():
    """This fails if a release of Numba stops calling the hooks that keep compilation short."""

    @subroutine
    def add_one(value):
        return value + 1

    @kernel
    def add_constants(value):
        return add_one(value) + add_one(10) + add_one(100)

    assert add_constants(1) == 114
    [overload] = add_one.overloads.values()
    assert not list(overload.library.get_defined_functions())
