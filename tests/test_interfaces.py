"""Python, the command line and the web page give the same results and the same files."""

import ast
import io
import re
from pathlib import Path

import pandas as pd
import pytest
from starlette.testclient import TestClient

import blastwise as bw
from blastwise.examples import write_examples
from blastwise.site.example import write_example_site
from blastwise.web.app import create_app
from blastwise.web.workspace import OPENED_SITE_KEY
from tests.assertions import raises_code

BASE_URL = "http://127.0.0.1:8765"
SOURCE = Path(bw.__file__).parent
HOUSES = {
    "monitor": ["Hill house", "Barn"],
    "monitor_x": ["512900", "512100"],
    "monitor_y": ["6248700", "6247800"],
    "limit": ["4mm/s", ""],
}
OPTIONS = {"limit": "din4150-dwelling", "frequency": "12", "confidence": 0.97}
BLAST = (512400, 6248300)
BLAST_FLAGS = ["--blast", "512400,6248300"]
FLAGS = ["--limit", "din4150-dwelling", "--frequency", "12", "--confidence", "0.97"]
FIELDS = {"rule": "din4150-dwelling", "frequency": "12", "confidence": "97"}


def normalize_content(name, content):
    """Return comparable content. A workbook is compared by its cells, since it has a timestamp."""
    return pd.read_excel(io.BytesIO(content)).to_csv() if name.endswith("xlsx") else content


@pytest.fixture
def client(tmp_path):
    with TestClient(
        create_app(tmp_path / "page", 8765), BASE_URL, headers={"Origin": BASE_URL}
    ) as client:
        yield client


def assert_interfaces_agree(cli, client, result, command, url, form):
    extensions = re.findall(r'/files/(html|xlsx|png)"', client.get(url).text)
    assert extensions
    for extension in extensions:
        name, response = f"answer.{extension}", client.post(f"{url}/files/{extension}", data=form)
        while "X-Job" in response.headers:
            response = client.get(response.headers["X-Job"])
        output = cli(*command, "-o", name, "--json").answer
        paths = [Path(name), bw.export(result, f"python/{name}")]
        contents = [response.content, *map(Path.read_bytes, paths)]
        assert len({normalize_content(name, content) for content in contents}) == 1, (url, name)
        assert not re.search(rb"(?<!var)[ (]--[a-z]{3}", contents[0]) or extension != "html"
    numbers = {
        key: value for key, value in result.to_dict().items() if isinstance(value, int | float)
    }
    assert numbers == {key: output[key] for key in numbers}


def test_site_results_match_across_interfaces(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    site = bw.Site(write_example_site(tmp_path)["site"])
    client = TestClient(
        create_app(tmp_path / "page", 8765, site.folder), BASE_URL, headers={"Origin": BASE_URL}
    )
    for result, command, tool, form in [
        (
            site.plan(BLAST, 150, "2026-07-06"),
            ["plan", "quarry", *BLAST_FLAGS, "--charge", 150, "--date", "2026-07-06"],
            "plan",
            {
                "set:blast_x": BLAST[0],
                "set:blast_y": BLAST[1],
                "set:charge": 150,
                "set:date": "2026-07-06",
            },
        ),
        (
            site.check("2026-06-01"),
            ["check", "quarry", "--from", "2026-06-01"],
            "return",
            {"start": "2026-06-01"},
        ),
        (
            site.estimate("B026", at="Hill house"),
            ["estimate", "quarry", "--blast-id", "B026", "--at", "Hill house"],
            "complaint",
            {"blast_id": "2026-06-29 13:00|B026", "at": "Hill house"},
        ),
    ]:
        assert_interfaces_agree(
            cli, client, result, command, f"/sites/{OPENED_SITE_KEY}/{tool}", form
        )


def test_model_results_match_across_interfaces(cli, client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = write_examples(tmp_path)
    vibration_model = bw.fit(files["vibration"], model="site-effects")
    backbreak_model = bw.fit(files["backbreak"], model="linear")
    pd.DataFrame(HOUSES).to_csv("houses.csv", index=False)
    model_urls = {}
    for name, model in (("ground", vibration_model), ("wall", backbreak_model)):
        upload = {"files": ("model.json", model.save(f"{name}.json").read_bytes())}
        model_urls[name] = client.post("/upload", files=upload).headers["HX-Redirect"]
    upload = {"files": ("vibration.csv", files["vibration"].read_bytes())}
    readings = client.post("/upload", files=upload).headers["HX-Redirect"].rpartition("/")[2]

    position_fields = {"set:blast_x": BLAST[0], "set:blast_y": BLAST[1], **FIELDS}
    rows = {"header": list(HOUSES), "cell": pd.DataFrame(HOUSES).to_numpy().ravel().tolist()}
    flags = [*FLAGS, *BLAST_FLAGS]
    options = OPTIONS | {"blast": BLAST}
    vibration_flags = ["--vibration-model", "ground.json", "--distance", 900, *FLAGS]
    question = bw.Question(vibration_model, receptor=bw.Receptor(distance=900), **OPTIONS)
    cases = [
        (
            bw.charge_limit(vibration_model, receptors="houses.csv", **options),
            ["charge", "ground.json", "--receptors", "houses.csv", *flags],
            (f"{model_urls['ground']}/receptors", position_fields | rows),
        ),
        (
            bw.charge_table(vibration_model, **options),
            ["charge", "ground.json", "--table", *flags],
            (f"{model_urls['ground']}/table", position_fields),
        ),
        (
            bw.site_map(vibration_model, charge=80, **options),
            ["map", "ground.json", "--charge", 80, *flags],
            (f"{model_urls['ground']}/map", position_fields | {"set:charge": 80}),
        ),
        (
            question.design(backbreak_model, 5),
            ["design", "wall.json", "--max-backbreak", 5, *vibration_flags],
            (
                f"{model_urls['wall']}/design",
                FIELDS
                | {
                    "max_backbreak": 5,
                    "distance": 900,
                    "vibration_model": model_urls["ground"].split("/")[2],
                },
            ),
        ),
        (
            bw.check(files["vibration"], "din4150-dwelling"),
            ["check", files["vibration"], *FLAGS[:2]],
            (f"/records/{readings}/check", {"records": readings, "rule": "din4150-dwelling"}),
        ),
    ]
    for result, command, (url, form) in cases:
        assert_interfaces_agree(cli, client, result, command, url, form)

    shot = {"charge": 80, "distance": 450, "monitor": "School"}
    upper = vibration_model.predict(shot, 0.97)["upper"][0]
    settings = [f"{name}={value}" for name, value in shot.items()]
    output = cli("predict", "ground.json", "--set", *settings, *FLAGS[4:], "--json").answer
    assert output["predictions"][0]["upper"] == upper
    form = {f"set:{name}": value for name, value in shot.items()} | {"confidence": 97}
    assert (
        f'id="upper">{upper:.3g} mm/s'
        in client.post(f"{model_urls['ground']}/shot", data=form).text
    )


def test_each_interface_renders_option_hint(cli, client, tmp_path):
    path = tmp_path / "bare.csv"
    path.write_text("PPV\n3\n")
    with raises_code("missing-unit") as raised:
        bw.check(path, "5mm/s")
    assert 'units="metric"' in str(raised.value)
    assert "--units metric" in cli("check", path, "--limit", "5mm/s").err
    url = client.post("/upload", files={"files": ("bare.csv", b"PPV\n3\n")}).headers["HX-Redirect"]
    key = url.rpartition("/")[2]
    page = client.post(f"/records/{key}/check", data={"records": key, "limit": "5mm/s"}).text
    assert "“Missing units: Metric" in page


def test_only_cli_package_contains_flags():
    flag = re.compile(r"(?<![\w-])--[a-z{]|(?<![\w-])-o\b")
    for path in SOURCE.rglob("*"):
        if path.suffix == ".py" and "cli" not in path.relative_to(SOURCE).parts:
            nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
            texts = [node.value for node in nodes if isinstance(node, ast.Constant)]
        else:
            texts = [path.read_text(encoding="utf-8")] if path.suffix in (".html", ".toml") else []
        assert not [text for text in texts if isinstance(text, str) and flag.search(text)], path


def test_failed_write_leaves_model_and_report_unchanged(cli, tmp_path, monkeypatch):
    records, output_directory = write_examples(tmp_path)["vibration"], tmp_path / "out"
    assert cli("fit", records, "--model", "usbm", "-o", output_directory).status == 0
    before = {path.name: path.read_bytes() for path in output_directory.iterdir()}
    replace = Path.replace

    def replace_unless_locked(source, target):
        if Path(target).name == "report.html":
            raise PermissionError(13, "Permission denied")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_unless_locked)
    assert cli("fit", records, "--model", "general", "-o", output_directory).status == 2
    assert {path.name: path.read_bytes() for path in output_directory.iterdir()} == before


def test_internal_error_exits_70(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("blastwise.examples.write_examples", lambda _: 1 / 0)
    result = cli("example", tmp_path)
    assert (result.status, "ZeroDivisionError" in result.err) == (70, True)
