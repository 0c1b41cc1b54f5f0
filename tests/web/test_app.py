"""The same-origin policy, request limits and static files."""

import mimetypes
import re
import socket

import pytest

from blastwise.web import app
from tests.web.clients import get_error_code


@pytest.mark.parametrize(
    "headers",
    [{"Host": "other.invalid:8765"}, {"Origin": "http://other.invalid"}, {"Origin": "null"}],
)
def test_foreign_host_or_origin_is_forbidden(client, tmp_path, headers):
    assert client.post("/example/vibration", headers=headers).status_code == 403
    assert client.get("/", headers=headers).status_code == 403
    assert not any((tmp_path / "workspace").iterdir())


def test_post_requires_origin_and_pages_have_content_security_policy(client):
    del client.headers["Origin"]
    assert client.post("/example/vibration").status_code == 403
    assert client.get("/report.css", headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    assert "script-src 'self';" in client.get("/").headers["Content-Security-Policy"]


def test_oversized_upload_is_not_stored(client, tmp_path, monkeypatch):
    monkeypatch.setattr(app, "MAX_UPLOAD_BYTES", 1_000_000)
    response = client.post("/upload", files={"files": ("big.csv", b"1" * 1_000_001)})
    assert get_error_code(response) == "upload-too-large"
    assert "1 MB" in response.text
    assert not any((tmp_path / "workspace").iterdir())


def test_script_media_type_ignores_system_registry(client, monkeypatch):
    mimetypes.init()
    monkeypatch.setitem(mimetypes.types_map, ".js", "text/plain")
    assert mimetypes.guess_type("page.js")[0] == "text/plain"
    assert client.get("/static/page.js").headers["Content-Type"].startswith("text/javascript")


def test_port_in_use_is_rejected(cli, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        result = cli("serve", "--port", port, "--no-browser", "--workspace", tmp_path)
    assert (result.status, result.codes) == (2, ["port-unavailable"])
    assert str(port) in result.err


def test_navigation_error_is_rendered_as_whole_page(client):
    del client.headers["HX-Request"]
    response = client.get("/models/0123456789abcdef")
    assert get_error_code(response) == "entry-not-found"
    assert response.text.startswith("<!doctype html>")


def test_only_versioned_static_files_are_cached(client):
    page = client.get("/")
    script_url = re.search(r'src="(/static/page.js[^"]*)"', page.text)[1]
    assert "immutable" in client.get(script_url).headers["Cache-Control"]
    for response in (page, client.get("/static/page.js?v=0")):
        assert response.headers["Cache-Control"] == "no-store"
