"""Build the Windows download: one zip in dist/ that holds Python, blastwise and every library.

Run it on Linux, with micromamba on the PATH. No Windows program is run.
"""

import json
import re
import shutil
import subprocess
import tempfile
import zipfile
from collections.abc import Iterator
from importlib.metadata import distributions
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
PYTHON_VERSION = "3.14"
"""The latest version that conda-forge builds for Windows."""
STEM = "python" + PYTHON_VERSION.replace(".", "")

UNUSED_CONDA_PACKAGES = re.compile(r"ca-certificates|packaging|pip|setuptools|tk|tzdata|vc|wheel")
UNUSED_BINARIES = re.compile(r"api-ms-|tcl|_?tk|zlib1|_test|_ctypes_test|xx|_msi|vcamp|vccorlib")
UNUSED_STANDARD_LIBRARY = (
    *("__pycache__", "site-packages", "test", "tests", "ensurepip", "venv", "distutils"),
    *("idlelib", "lib2to3", "msilib", "pydoc_data", "tkinter", "turtle.py", "turtledemo"),
)
UNUSED_DIRECTORIES = {"tests", "sample_data"}
UNUSED_FILES = re.compile(r"direct_url\.json|RECORD|_avif\..*pyd")
UNUSED_SUFFIXES = {".a", ".lib", ".c", ".cpp", ".h", ".hpp", ".pxd", ".pxi", ".pyx", ".pyi", ".tp"}
LICENCE = re.compile(r"licen[cs]e|copying|notice", re.IGNORECASE)
PLUTOBOOK_LIBRARIES = {
    "linux-64": (
        *("bzip2", "cairo", "fontconfig", "freetype", "graphite2", "harfbuzz", "icu"),
        *("libbrotlicommon", "libcurl", "libexpat", "libiconv", "libidn2", "libjpeg-turbo"),
        *("libpng", "libpsl", "libssh2", "libunistring", "libwebp-base", "libzlib", "pixman"),
        "zstd",
    ),
    "win-64": ("libwinpthread",),
}
"""The libraries that plutoprint's wheel links statically, without their licence texts.

The texts are taken from conda-forge's packages of these names, for the given platform.
"""

type Part = tuple[str, str, list[Path]]
"""A part of the download: its name, the name of its licence, and its licence files."""


def run_command(*command: str | Path) -> str:
    """Run a program that must succeed, and return its standard output."""
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def install_conda_packages(directory: Path, *arguments: str) -> None:
    """Install packages from conda-forge, whatever channels this computer is set up with."""
    channel = ("--override-channels", "--channel", "conda-forge")
    create = ("micromamba", "create", "--yes", "--quiet", "--prefix", directory)
    run_command(*create, *channel, *arguments)


def compile_bytecode(host: Path, directory: Path, *options: str) -> None:
    """Write hash-based bytecode, because unpacking a zip changes the modification times."""
    hash_options = ("--invalidation-mode", "unchecked-hash")
    run_command(
        host, "-I", "-m", "compileall", "-qf", *hash_options, "-s", directory, *options, directory
    )


def add_python(conda: Path, program: Path, host: Path) -> None:
    """Lay Python out as python.org's embedded package is, so that it needs no PATH."""
    shutil.copy(conda / "python.exe", program)
    for pattern in ("*.dll", "Library/bin/*.dll", "DLLs/*.pyd"):
        for binary in conda.glob(pattern):
            if not UNUSED_BINARIES.match(binary.name):
                shutil.copy(binary, program)

    library = conda / "standard-library"
    shutil.copytree(conda / "Lib", library, ignore=shutil.ignore_patterns(*UNUSED_STANDARD_LIBRARY))
    compile_bytecode(host, library, "-b")
    with zipfile.ZipFile(program / f"{STEM}.zip", "w") as archive:
        for module in sorted(library.rglob("*.pyc")):
            archive.write(module, module.relative_to(library))
    # With this file, Python ignores the registry, its environment variables and the user's
    # site-packages. So do the processes that the page starts.
    (program / f"{STEM}._pth").write_text(f"{STEM}.zip\n.\npackages\n", encoding="ascii")


def add_wheels(packages: Path, host: Path, temporary_directory: Path) -> None:
    """Install blastwise with its maps extra, from wheels alone."""
    pip = (host, "-I", "-m", "pip", "--quiet", "--disable-pip-version-check")
    run_command(*pip, "wheel", "--no-deps", "--wheel-dir", temporary_directory, ROOT)
    (wheel,) = temporary_directory.glob("blastwise-*.whl")
    windows_options = ("--platform", "win_amd64", "--only-binary", ":all:", "--no-compile")
    requirements = [f"{wheel}[maps]"]
    while requirements:
        run_command(*pip, "install", *windows_options, "--target", packages, *requirements)
        unmet = run_command(host, "-I", HERE / "unmet.py", packages).splitlines()
        if unmet == requirements:
            raise SystemExit(f"Windows needs {', '.join(unmet)}, which pip did not install.")
        requirements = unmet


def list_conda_parts(prefix: Path, name_format: str) -> Iterator[Part]:
    """Yield the packages of an environment, named by ``name_format`` from their records."""
    for file in (prefix / "conda-meta").glob("*.json"):
        record = json.loads(file.read_text(encoding="utf-8"))
        if not UNUSED_CONDA_PACKAGES.fullmatch(record["name"]):
            texts = Path(record["extracted_package_dir"], "info", "licenses")
            files = [path for path in texts.rglob("*") if path.is_file()]
            yield name_format.format_map(record), record["license"], files


def list_wheel_parts(packages: Path) -> Iterator[Part]:
    for wheel in distributions(path=[str(packages)]):
        licence_paths = [path for path in wheel.files if LICENCE.search(str(path))]
        files = [Path(path.locate()) for path in licence_paths if path.suffix != ".py"]
        licence_name = (
            wheel.metadata.get("License-Expression") or wheel.metadata.get("License") or ""
        )
        yield f"{wheel.name}-{wheel.version}", licence_name, files


def fetch_plutobook_parts(temporary_directory: Path) -> Iterator[Part]:
    yield "PlutoBook", "MPL-2.0", [HERE / "plutobook-notice.txt"]
    for platform, names in PLUTOBOOK_LIBRARIES.items():
        prefix = temporary_directory / f"plutobook-{platform}"
        install_conda_packages(prefix, "--no-deps", "--platform", platform, *names)
        yield from list_conda_parts(prefix, "{name} in PlutoBook")


def add_licences(parts: list[Part], licences: Path) -> None:
    """Copy every part's licence texts, and list the parts."""
    licences.mkdir()
    lines = []
    for name, licence_name, files in sorted(parts, key=lambda part: part[0].lower()):
        # SQLite is in the public domain, and has no licence to pass on.
        if not files and licence_name != "blessing":
            raise SystemExit(f"{name} comes without its licence, so it cannot be passed on.")
        texts = [
            f"======== {path.name} ========\n\n".encode() + path.read_bytes()
            for path in files
            if path.suffix.lower() not in (".docx", ".rtf")
        ]
        if texts:
            (licences / f"{name}.txt").write_bytes(b"\n\n".join(texts))
        lines.append(
            f"{name:<36}{licence_name if 0 < len(licence_name) < 70 else 'see its file'}\n"
        )
    (licences / "CONTENTS.txt").write_text("".join(lines), encoding="utf-8", newline="\r\n")


def remove_unused_files(packages: Path) -> None:
    """Remove tests, build files, a large image codec, and files with this computer's paths."""
    shutil.rmtree(packages / "bin")
    for path in sorted(packages.rglob("*"), reverse=True):
        if path.is_dir() and path.name in UNUSED_DIRECTORIES:
            shutil.rmtree(path)
        elif path.suffix in UNUSED_SUFFIXES or UNUSED_FILES.fullmatch(path.name):
            path.unlink()


def add_launchers(directory: Path) -> None:
    """Copy the launchers with CRLF line endings, which cmd.exe requires."""
    for file in (HERE / "launchers").iterdir():
        text = file.read_text(encoding="ascii")
        (directory / file.name).write_text(text, encoding="ascii", newline="\r\n")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        temporary_directory = Path(name)
        conda, directory = temporary_directory / "windows", temporary_directory / "blastwise"
        program, packages = directory / "program", directory / "program" / "packages"
        program.mkdir(parents=True)

        print("Fetching Python ...", flush=True)
        python = f"python={PYTHON_VERSION}"
        install_conda_packages(conda, python, "--platform", "win-64")
        # Bytecode can be written only by the version of Python that will read it.
        install_conda_packages(temporary_directory / "host", python, "pip", "packaging")
        host = temporary_directory / "host" / "bin" / "python"
        add_python(conda, program, host)
        print("Fetching the wheels ...", flush=True)
        add_wheels(packages, host, temporary_directory)
        parts = [
            *list_conda_parts(conda, "{name}-{version}"),
            *list_wheel_parts(packages),
            *fetch_plutobook_parts(temporary_directory),
        ]
        add_licences(parts, directory / "licences")
        remove_unused_files(packages)
        print("Precompiling and packing ...", flush=True)
        compile_bytecode(host, packages)
        add_launchers(directory)
        shutil.copytree(ROOT / "docs", directory / "docs")

        (distribution,) = distributions(name="blastwise", path=[str(packages)])
        archive_path = shutil.make_archive(
            str(temporary_directory / "download"), "zip", temporary_directory, directory.name
        )
        download = ROOT / "dist" / f"blastwise-{distribution.version}-windows.zip"
        download.parent.mkdir(exist_ok=True)
        for old_download in download.parent.glob("blastwise-*-windows.zip"):
            old_download.unlink()
        shutil.move(archive_path, download)
        sizes = [path.stat().st_size for path in directory.rglob("*") if path.is_file()]
        print(
            f"Wrote {download.relative_to(ROOT)}: {download.stat().st_size / 1e6:.0f} MB, which "
            f"unpacks to {len(sizes):,} files and {sum(sizes) / 1e6:.0f} MB."
        )


if __name__ == "__main__":
    main()
