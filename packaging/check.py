"""Test the zip in dist/ under Wine: its libraries, the web page and the engineer's guide."""

import json
import re
import shlex
import subprocess
import tempfile
import time
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode

from build import PYTHON_VERSION
from wine import Wine, create_wine_prefix, find_executable

ROOT = Path(__file__).resolve().parents[1]
BLOCK = re.compile(r"^```(console|csv|toml|text) ?(\S*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
SYSTEM_LIBRARIES = re.compile(
    r"api-ms-win-.*|(advapi32|bcrypt|bcryptprimitives|comctl32|crypt32|dbghelp|dwrite|gdi32"
    r"|iphlpapi|kernel32|msimg32|msvcrt|ntdll|ole32|oleaut32|propsys|psapi|rpcrt4|secur32|shell32"
    r"|shlwapi|user32|userenv|usp10|version|winmm|wldap32|ws2_32)\.dll"
)
OPTIONAL_LIBRARIES = {"tbb12.dll"}
"""Numba's optional threading library."""
CANCEL_URL = re.compile(r"(/\w+/\w+)/cancel")
"""Matches the URL that cancels a job. Group 1 is the job's own URL."""
TIMEOUT_SECONDS = 600


def assert_true(condition: object, message: str) -> None:
    if not condition:
        raise SystemExit(f"FAILED: {message}")


def wait_until(condition: Callable[[], object], description: str) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert_true(time.monotonic() < deadline, f"waited too long for {description}")
        time.sleep(0.5)


def run_blastwise(wine: Wine, *arguments: str, status: int = 0) -> str:
    """Run a command, require this exit status, and return its output."""
    print("  blastwise", subprocess.list2cmdline(arguments), flush=True)
    actual_status, output = wine.run("cmd", "/c", "blastwise", *arguments)
    assert_true(actual_status == status, f"exit status {actual_status}, not {status}\n{output}")
    assert_true("Traceback" not in output, output)
    assert_true(not re.search(r"\\u[0-9a-f]{4}", output), f"a symbol has no spelling\n{output}")
    return output


def install_conflicting_python(wine: Wine) -> None:
    """Put modules that exit with status 99 on every path that Python could wrongly search."""
    other = wine.drive / "other-python"
    user = other / f"Python{PYTHON_VERSION.replace('.', '')}" / "site-packages"
    for directory in (other, user, wine.working_directory):
        directory.mkdir(parents=True, exist_ok=True)
        for name in ("numpy", "blastwise", "sitecustomize", "usercustomize"):
            (directory / f"{name}.py").write_text("import os; os._exit(99)", encoding="ascii")
    for name in ("PYTHONHOME", "PYTHONPATH", "PYTHONUSERBASE"):
        wine.environment[name] = wine.to_windows_path(other)


def check_libraries(directory: Path) -> None:
    """Wine has its own copies of libraries that a new Windows lacks, and would hide a gap."""
    binaries = [path for path in directory.rglob("*") if path.suffix in (".dll", ".pyd", ".exe")]
    present = {path.name.lower() for path in binaries} | OPTIONAL_LIBRARIES
    objdump, missing = find_executable("objdump"), []
    for binary in binaries:
        headers = subprocess.run([objdump, "-p", binary], check=True, capture_output=True).stdout
        for name in re.findall(r"dll name: (\S+)", headers.decode("latin-1").lower()):
            if name not in present and not SYSTEM_LIBRARIES.fullmatch(name):
                missing.append(f"{binary.name} needs {name}")
    assert_true(not missing, "\n".join(missing))


def check_time_zones(wine: Wine, python: Path) -> None:
    """Require a working ``zoneinfo``, which on Windows reads the ``tzdata`` package."""
    program = (
        "import datetime, zoneinfo; "
        "print(datetime.datetime(2026, 1, 15, tzinfo=zoneinfo.ZoneInfo('Australia/Sydney')))"
    )
    _, output = wine.run(wine.to_windows_path(python), "-I", "-c", program)
    assert_true(output.strip().endswith("+11:00"), f"Sydney is not at +11:00 in January\n{output}")


def extract_words(output: str) -> str:
    return re.sub(r"[\W\d]+", " ", output).strip()


def check_guide(wine: Wine) -> None:
    """Save the guide's named blocks, run its commands, and compare the words of their output."""
    blocks = BLOCK.findall((ROOT / "docs" / "engineer.md").read_text(encoding="utf-8"))
    assert_true(blocks, "the guide has no commands")
    output = ""
    for language, file, block in blocks:
        if file:
            (wine.working_directory / file).write_text(block, encoding="utf-8", newline="\r\n")
        elif language == "console":
            for line in block.splitlines():
                _, *arguments = shlex.split(line, comments=True)
                output = run_blastwise(
                    wine, *arguments, status=int(line.endswith("# exit status 1"))
                )
        elif language == "text":
            for line in block.replace("...\n", "").splitlines():
                assert_true(
                    extract_words(line) in extract_words(output), f"{line!r} is not in\n{output}"
                )


def check_other_commands(wine: Wine) -> None:
    """Test transliteration, exit statuses, wildcards, the compiled kernels and the maps extra."""
    run_blastwise(wine, "example", "année 1")
    output = run_blastwise(wine, "fit", r"année 1\vib*.csv", "--model", "usbm", "-o", "modèle")
    assert_true("(R/sqrt(W))^-" in output and "modèle" in output, f"garbled output\n{output}")
    run_blastwise(wine, "check", r"année 1\vibration.csv", "--limit", "1mm/s", status=1)
    run_blastwise(wine, "inspect", "absent.csv", status=2)
    for name in ("map.dxf", "map.geojson"):
        run_blastwise(wine, "map", "modèle", "--limit", "5mm/s", "--crs", "EPSG:32756", "-o", name)
    run_blastwise(wine, "fit", r"année 1\backbreak.csv", "--compare", "all", "-o", "paroi")


def assert_pdf_has_text(content: bytes, name: str) -> None:
    """Require an embedded font program, which a PDF lacks if the renderer found no font."""
    streams = re.findall(rb"stream\r?\n(x.*?)endstream", content, re.DOTALL)
    objects = b"".join([content, *(zlib.decompressobj().decompress(data) for data in streams)])
    assert_true(content.startswith(b"%PDF") and b"/FontFile" in objects, f"{name} has no text")


def check_pdf(wine: Wine) -> None:
    """Write a shot plan at the guide's site as PDF."""
    run_blastwise(wine, "plan", "demo/quarry", "--blast", "512400,6248300", "-o", "tir prévu.pdf")
    assert_pdf_has_text((wine.working_directory / "tir prévu.pdf").read_bytes(), "the plan's PDF")


@dataclass(frozen=True)
class PageClient:
    """Sends requests to the page at ``address``, which is a host and a port."""

    address: str

    def fetch_content(self, path: str, form: dict[str, str] | None = None) -> bytes:
        """Return the response's redirect URL, or else its body."""
        connection = HTTPConnection(self.address, timeout=TIMEOUT_SECONDS)
        headers = {
            "Origin": f"http://{self.address}",
            "Content-Type": "application/x-www-form-urlencoded",
        }
        connection.request("GET" if form is None else "POST", path, urlencode(form or {}), headers)
        with connection.getresponse() as response:
            content = response.read()
            has_failed = response.status >= 400 or response.getheader("X-Error-Code")
            assert_true(not has_failed, f"{path} gave {response.status}\n{content!r}")
            url = response.getheader("HX-Redirect") or response.getheader("Location")
            return url.encode() if url else content

    def fetch_text(self, path: str, form: dict[str, str] | None = None) -> str:
        return self.fetch_content(path, form).decode()

    def wait_for_job(self, text: str) -> str:
        """Return the result of the job that the response ``text`` shows, or else ``text``."""
        job = CANCEL_URL.search(text)
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while job and CANCEL_URL.search(text):
            assert_true(time.monotonic() < deadline, f"waited too long for {job[1]}")
            text = self.fetch_text(job[1])
        return text


def start_page(wine: Wine) -> PageClient:
    """Start the page with its launcher, which must open the browser at its address."""
    url_file, browser = wine.working_directory / "opened.txt", wine.drive / "browser.cmd"
    browser.write_text(f"@echo %1 > {url_file.name}\r\n", encoding="ascii")
    wine.environment["BROWSER"] = wine.to_windows_path(browser)
    server = wine.start("cmd", "/c", "call", "Start blastwise.cmd", "--port", "0")
    addresses = (re.search(r"http://(127\.0\.0\.1:\d+)/", line) for line in server.stdout)
    server.stdin.close()
    address = next(filter(None, addresses), None)
    assert_true(address, "the page did not start")
    wait_until(lambda: url_file.exists() and address[0] in url_file.read_text(), "the browser")
    page = PageClient(address[1])
    assert_true("blastwise" in page.fetch_text("/"), "the first page is not ours")
    return page


def check_fits(page: PageClient) -> None:
    """Cancel one fit, and wait for another to finish."""

    def start_fit(example: str, model: str) -> str:
        sheet_match = re.search(r"/read/(\w+)", page.fetch_text(f"/example/{example}", {}))
        assert_true(sheet_match, "the example did not open")
        return page.fetch_text(f"/fit/{sheet_match[1]}", {"model": model})

    # Nothing has been compiled yet, so this fit lasts long enough to be cancelled.
    fit = CANCEL_URL.search(started := start_fit("backbreak", "elm-lso"))
    assert_true(fit, f"no fit was started\n{started}")
    wait_until(lambda: re.search("Comparing|Compiling", page.fetch_text(fit[1])), "the fit")
    page.fetch_text(fit[0], {})
    assert_true("cancelled" in page.fetch_text(fit[1]).lower(), "the fit was not cancelled")
    print("  A fit was started and cancelled.", flush=True)

    url = page.wait_for_job(start_fit("vibration", "auto"))
    assert_true(url.startswith("/models/") and "<svg" in page.fetch_text(url), f"no result\n{url}")
    print("  The next fit gave its report.")


def check_plan_view(page: PageClient) -> None:
    """Request all that a browser needs to draw the example site's plan, and download its PDF."""
    site_url = page.wait_for_job(page.fetch_text("/example/site", {}))
    assets = re.findall(r'(?:src|href)="(/static/[^"]+)"', page.fetch_text(f"{site_url}/plan"))
    assert_true("/static/leaflet.js" in assets, "the plan screen has no plan view")
    for asset in assets:
        page.fetch_content(asset)
    scene = json.loads(page.fetch_text(f"{site_url}/view/scene"))
    assert_true(scene["houses"] and scene["blasts"], f"the plan is empty\n{scene}")
    shot = {"set:blast_x": "512400", "set:blast_y": "6248300", "set:charge": "20"}
    area = json.loads(page.wait_for_job(page.fetch_text(f"{site_url}/view/area", shot)))
    assert_true(max(map(max, area["charges"])) > 20, "20 kg is allowed nowhere")
    assert_pdf_has_text(page.fetch_content(f"{site_url}/plan/files/pdf", shot), "the page's PDF")
    print("  The plan view has its scripts, its scene, its allowed area and a PDF.")


def main() -> None:
    downloads = list((ROOT / "dist").glob("blastwise-*-windows.zip"))
    assert_true(len(downloads) == 1, 'dist/ must hold one download: run "make windows"')
    with tempfile.TemporaryDirectory() as name, create_wine_prefix(Path(name, "wine")) as wine:
        install_directory = wine.drive / "Carrière du Nord (R&D)"
        with zipfile.ZipFile(downloads[0]) as archive:
            archive.extractall(install_directory)
        wine.working_directory = wine.drive / "Mes données"
        wine.environment["WINEPATH"] = wine.to_windows_path(install_directory / "blastwise")
        install_conflicting_python(wine)

        print(f"Unpacked into {wine.to_windows_path(install_directory)}\nThe libraries", flush=True)
        check_libraries(install_directory)
        check_time_zones(wine, install_directory / "blastwise" / "program" / "python.exe")
        print("The page", flush=True)
        page = start_page(wine)
        check_fits(page)
        check_plan_view(page)
        print("The engineer's guide")
        check_guide(wine)
        print("Beyond the guide")
        check_pdf(wine)
        check_other_commands(wine)
    print("Passed, under Wine.")


if __name__ == "__main__":
    main()
