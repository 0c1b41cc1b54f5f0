"""Clients of the web page: `PageClient` sends its HTTP requests, and `BrowserTab` drives it."""

import html
import re
from html.parser import HTMLParser

import httpx2

FOREIGN_SYNTAX = re.compile(r"(?<![\w-])--[a-z]{2}|`|DataFrame")
"""Matches a command-line flag or a Python name, which the page must never show."""
BASE_URL = "http://127.0.0.1:8765"
SHOT_FIELDS = {"set:charge": "50", "set:distance": "300", "confidence": "95"}
PERMIT_TEMPLATE = '[ppv]\nunit = "mm/s"\nquantity = "vector"\nlimit = {}\n'
VIEWPORT = {"width": 1024, "height": 768}


def build_grid_fields(**columns):
    """Return the form fields of a receptor grid with these columns."""
    cells = [cell for row in zip(*columns.values(), strict=True) for cell in row]
    return {"header": list(columns), "cell": cells, "confidence": "95"}


def build_drill_plan(times, unit=" (ms)"):
    """Return the CSV text of one row of holes with these firing times."""
    holes = (
        f"H{index},{512400 + 4 * index},6248300,35,{time}\n" for index, time in enumerate(times)
    )
    return f"Hole,X (m),Y (m),Charge (kg),Time{unit}\n" + "".join(holes)


def get_error_code(response):
    return response.headers.get("X-Error-Code")


def to_bytes(content):
    return content.encode() if isinstance(content, str) else content


class ParsedResponse(HTMLParser):
    """A response's visible text, form fields, diagnostic codes and redirect."""

    def __init__(self, response):
        super().__init__()
        response.raise_for_status()
        self.redirect = response.headers.get("HX-Redirect")
        self.content = response.content
        self.fields = {}
        self.select_name = None
        self.html = "" if "Content-Disposition" in response.headers else response.text
        self.feed(re.sub(r"(?s)<(dialog|template|svg)\b.*?</\1>", "", self.html))
        self.codes = re.findall(r'data-code="([\w-]+)"', self.html)
        text = re.sub(r"<[^>]*>", " ", re.sub(r"</?(strong|a|span)\b[^>]*>", "", self.html))
        self.text = " ".join(html.unescape(text).split())
        assert not FOREIGN_SYNTAX.search(self.text)

    def handle_starttag(self, tag, attribute_pairs):
        attributes = dict(attribute_pairs)
        if tag == "input" and "name" in attributes and attributes.get("type") != "checkbox":
            self.fields.setdefault(attributes["name"], []).append(attributes.get("value", ""))
        elif tag == "select":
            self.select_name = attributes["name"]
        elif tag == "option" and (self.select_name not in self.fields or "selected" in attributes):
            self.fields[self.select_name] = [attributes["value"]]

    def __contains__(self, text):
        return text in self.text

    def __getitem__(self, name):
        (value,) = self.fields[name]
        return value

    def __repr__(self):
        return self.text

    def get_number(self, element_id):
        return float(re.search(rf'id="{element_id}">([\d.,]+)', self.html)[1].replace(",", ""))


class PageClient:
    """Sends the requests that the page's script sends."""

    def __init__(self, url):
        headers = {"Origin": url, "HX-Request": "true"}
        self.http = httpx2.Client(base_url=url, headers=headers, timeout=60, trust_env=False)

    def wait_for_job(self, response):
        while "X-Job" in response.headers:
            response = self.http.get(response.headers["X-Job"])
        return ParsedResponse(response)

    def get(self, path):
        return ParsedResponse(self.http.get(path, follow_redirects=True))

    def post(self, path, fields=None):
        return self.wait_for_job(self.http.post(path, data=fields))

    def send_files(self, path, *files):
        parts = [("files", (name, to_bytes(content))) for name, content in files]
        return ParsedResponse(self.http.post(path, files=parts))

    def upload_file(self, name, content, site_url=""):
        return self.send_files(f"{site_url}/upload", (name, content)).redirect

    def attach_file(self, role, name, content):
        response = self.send_files(f"/attach/{role}", (name, content))
        return re.search(r'data-attached="(\w+)"', response.html)[1]

    def set_option(self, sheet_url, name, value):
        return self.post(sheet_url, {"name": name, "value": value})

    def fit_model(self, sheet_url, model="usbm", **fields):
        url = sheet_url.replace("/read/", "/fit/")
        return self.post(url, self.get(url).fields | {"model": model} | fields).redirect

    def submit_form(self, url, values=None, action=""):
        """Open a form, enter ``values``, and return its result or that of a button's ``action``."""
        fields = self.get(url).fields | (values or {})
        self.post(f"{url}/keep", fields)
        return self.post(url + action, fields)


class BrowserTab:
    """Drives a Playwright page by its labels, and checks each screen's width and wording."""

    def __init__(self, page, server):
        self.page = page
        self.server = server
        self.result = page.locator("#result")
        self.status = page.locator("#status")

    def open_url(self, path):
        self.page.goto(path if "://" in path else self.server.url + path)
        self.wait_until_idle()

    def wait_until_idle(self):
        self.page.wait_for_load_state()
        self.page.wait_for_selector("body:not([data-busy])")
        width, text = self.page.evaluate(
            "[document.documentElement.scrollWidth, document.body.innerText]"
        )
        assert width <= VIEWPORT["width"]
        assert not FOREIGN_SYNTAX.search(text)

    def set_latency(self, milliseconds=150):
        self.page.evaluate(f"sessionStorage.latency = {milliseconds}")

    def get_control(self, label):
        link = self.page.get_by_role("link", name=label, exact=True)
        return link.or_(self.page.get_by_role("button", name=label, exact=True)).first

    def open_link(self, label):
        with self.page.expect_navigation():
            self.get_control(label).click()
        self.wait_until_idle()

    def click_control(self, label):
        self.get_control(label).click()
        self.wait_until_idle()

    def go_back(self):
        self.page.go_back()
        self.wait_until_idle()

    def get_field(self, label):
        return self.page.get_by_label(label, exact=True)

    def fill_field(self, label, text):
        self.get_field(label).fill(text)
        self.get_field(label).blur()
        self.wait_until_idle()

    def choose_option(self, label, value):
        self.get_field(label).select_option(value)
        self.wait_until_idle()

    def attach_file(self, field, name, content):
        file_input = self.page.locator(f"[data-field={field}] input[type=file]")
        file_input.set_input_files(self.build_file(name, content))
        self.wait_until_idle()

    @staticmethod
    def build_file(name, content):
        return {"name": name, "mimeType": "application/octet-stream", "buffer": to_bytes(content)}

    def download_file(self, label):
        with self.page.expect_download() as download:
            self.get_control(label).click()
        return download.value.path()

    def get_number(self, selector):
        return float(self.page.inner_text(selector).split()[0].replace(",", ""))
