"""Seeded random sequences of the page's actions, none of which may fail with status 500.

The actions are those that each page offers: its links, its buttons and its fields. For a longer
run, set ``BLASTWISE_PAGE_SEEDS`` to a range such as ``0:200``, and ``BLASTWISE_PAGE_FILES`` to a
directory of further files to upload.
"""

import html
import json
import os
import random
import re
from pathlib import Path
from urllib.parse import parse_qsl

import pytest

from blastwise.examples import PIT_CENTRE, vibration_records
from tests.web.clients import PERMIT_TEMPLATE, build_drill_plan
from tests.web.plan_clients import encode_png, get_overlay

SEEDS = range(*map(int, os.environ.get("BLASTWISE_PAGE_SEEDS", "0:6").split(":")))
ACTION_COUNT = 14
DATA_CHANGE_COUNT = 5
SCENARIO_COUNT = 6
REFUSED_STATUS = 2
TEXTS = ["", "0", "-1", "3", "60", "450", "1,500", "1e9", "5 mm/s", "2025-03-01", "Farm", "2-4"]
# These take seconds each, and other tests cover them. A long run includes them.
SLOW_URL = re.compile(r"/(map|retime|files/.*|fit/\w+)$")
FILES = {
    "readings.csv": vibration_records(blasts=3).to_csv(index=False),
    "log.csv": "Blast,Date,Charge per delay (kg)\nB900,2025-06-02,40\nB901,2025-06-09,NIL\n",
    "bare.csv": "Charge,Distance,PPV\n40,300,2.1\n55,far,<0.5\n60,250,12\n",
    "wall.csv": "Burden (m),Presplit,Backbreak (m),Flyrock (m)\n3,Y,2,50\n4,N,3,60\n",
    "houses.csv": "Name,Distance (m),Limit\nHall,300,2\nBarn,900,\n",
    "plan.csv": build_drill_plan((0, 25, "-", 75)),
    "consent.toml": PERMIT_TEMPLATE.format(6),
}


class RandomUser:
    """Performs random actions of the current page. `ParsedResponse` raises at an HTTP error."""

    def __init__(self, client, seed, files):
        self.client, self.random, self.files = client, random.Random(seed), files
        self.is_long_run = "BLASTWISE_PAGE_SEEDS" in os.environ

    def open_page(self, url):
        print("GET", url)
        # A download leaves the current page open.
        if (page := self.client.get(url)).html:
            self.page, self.html, self.fields = page, page.html, dict(page.fields)

    def post_fields(self, url, fields):
        print("POST", url, {name: fields[name] for name in fields if name != "cell"})
        self.handle_response(self.client.post(url, fields))

    def handle_response(self, response):
        if response.redirect:
            self.open_page(response.redirect)
        else:
            self.html = self.page.html + response.html
            self.fields |= response.fields

    def choose_url(self, attribute):
        urls = map(html.unescape, re.findall(rf'{attribute}="(/[^"]*)"', self.html))
        urls = [url for url in urls if self.is_long_run or not SLOW_URL.search(url)]
        # A study takes minutes, so it is opened and never started.
        urls = [url for url in urls if attribute != "data-action" or "/studies" not in url]
        # Other tests share the workspace, so its entries must stay.
        urls = [url for url in urls if not re.match(r"/(remove|example|static|files|$)", url)]
        return self.random.choice(urls) if urls else None

    def follow_link(self):
        if url := self.choose_url("<a [^>]*href"):
            self.open_page(url)

    def click_button(self):
        if url := self.choose_url("data-action"):
            path, _, query = url.partition("?")
            self.post_fields(path, self.fields | dict(parse_qsl(query)))

    def upload_files(self):
        if url := self.choose_url("data-upload"):
            files = self.random.sample(self.files, self.random.choice((1, 1, 1, 2)))
            print("UPLOAD", url, [name for name, _ in files])
            response = self.client.send_files(url, *files)
            if attached := re.search(r'data-attached="([^"]+)"', response.html):
                name = {"permits": "rule", "list": "blast_log"}.get(
                    role := url.split("/")[-1], role
                )
                self.submit_field(name, [attached[1]])
            else:
                self.handle_response(response)

    def edit_field(self):
        if not (names := sorted(self.fields.keys() - {"header", "version"})):
            return
        name = self.random.choice(names)
        select = re.search(rf'(?s)<select[^>]* name="{re.escape(name)}".*?</select>', self.html)
        choices = re.findall(r'value="([^"]*)"', select[0]) if select else TEXTS
        values = list(self.fields[name])
        values[self.random.randrange(len(values))] = html.unescape(self.random.choice(choices))
        self.submit_field(name, values)

    def submit_field(self, name, values):
        self.fields[name] = values
        if url := self.choose_url("hx-post"):
            self.post_fields(url, self.fields)
        elif url := self.choose_url("data-update-url"):
            self.post_fields(url, {"name": name, "value": values[0]})
        elif url := self.choose_url("data-submit-url"):
            self.client.post(f"{url}/keep", self.fields)
            self.post_fields(url, self.fields)

    def change_data(self, site_url):
        """Open a table under Data and one of its rows, change a field, and click a button."""
        table = self.random.choice(("readings", "readings", "blasts", "files", "forecasts"))
        self.open_page(f"{site_url}/data/{table}")
        if url := self.choose_url('<a (?:class="edit" |(?=[^>]*download))href'):
            self.open_page(url)
        self.edit_field()
        self.fields |= {"reason": [self.random.choice(TEXTS)], "accept": ["true"]}
        self.click_button()

    def choose_points(self, count, radius=800):
        return [
            round(centre + self.random.uniform(-radius, radius), 1)
            for _ in range(count)
            for centre in PIT_CENTRE
        ]

    def post_to_plan_view(self, url, fields, file=None):
        """Send a request of the plan view's script, and return its JSON, or None for an error."""
        print("POST", url, fields, file and file[0])
        response = self.client.http.post(url, data=fields, files=file and {"files": file})
        return None if self.client.wait_for_job(response).codes else response.json()

    def change_house(self, site_url):
        scene = self.client.http.get(f"{site_url}/view/scene").json()
        point = ",".join(map(str, self.choose_points(1)))
        fields = self.random.choice(({"point": point}, {"point": point}, {}, {"remove": "yes"}))
        fields |= {"index": self.random.randint(0, len(scene["houses"]))}
        fields |= {"name": self.random.choice(TEXTS), "version": scene["version"]}
        self.post_to_plan_view(f"{site_url}/view/house", fields)

    def change_backdrop(self, site_url):
        file = self.random.choice([("pit.png", encode_png())] * len(self.files) + self.files)
        self.post_to_plan_view(f"{site_url}/view/backdrop", {"view": "0,0,900"}, file)
        sources, targets = (",".join(map(str, self.choose_points(2))) for _ in range(2))
        fields = self.random.choice(({"targets": targets}, {"distance": self.random.choice(TEXTS)}))
        action = self.random.choice(("align", "align", "clear"))
        self.post_to_plan_view(f"{site_url}/view/{action}", fields | {"sources": sources})

    def design_wall(self, site_url):
        """Load or draw an outline, edit a hole, and download or issue the design."""
        self.open_page(url := f"{site_url}/wall")
        x, y = self.choose_points(1, radius=100)
        corners = [[x, y], [x + 15, y], [x + self.random.randint(5, 15), y - 9], [x, y - 9]]
        file = self.random.choice(self.files)
        corners = self.post_to_plan_view(f"{site_url}/view/outline", {}, file) or corners
        self.fields |= {"bench_height": ["6"], "hole_diameter": ["76"], "issue": ["W1"]}
        self.fields["outline"] = [json.dumps(corners)]
        response = self.client.post(url, self.fields)
        if not response.codes and (overlay := get_overlay(response)).get("decks"):
            values = [str(self.random.randint(0, 20)), str(self.random.randint(0, 300))]
            decks = {self.random.randrange(len(overlay["decks"])): values}
            self.fields["wall_edits"] = [json.dumps({"layout": overlay["layout"], "decks": decks})]
        self.click_button()

    def use_plan_view(self, site_url):
        actions = [self.change_house] * 3 + [self.change_backdrop, self.design_wall]
        for action in self.random.sample(actions, len(actions)):
            action(site_url)
        self.open_page("/studies")
        self.edit_field()

    def perform_actions(self, count):
        actions = [self.follow_link, self.click_button, self.upload_files, self.edit_field]
        for action in self.random.choices(actions, weights=(3, 2, 2, 6), k=count):
            action()


@pytest.fixture(scope="module")
def files():
    directory = os.environ.get("BLASTWISE_PAGE_FILES")
    paths = sorted(filter(Path.is_file, Path(directory).iterdir())) if directory else []
    return [*FILES.items(), *((path.name, path.read_bytes()) for path in paths)]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_actions_never_fail(user, workspace, small_site, add_model, files, cli, seed):
    existing = {kind: set(workspace.list_entries(kind)) for kind in ("sites", "uploads", "models")}
    random_user, site_url = RandomUser(user, seed, files), small_site.url
    choose = random_user.random.choice
    start_urls = [
        lambda: user.upload_file(*choose(files)),
        lambda: f"{site_url}/{choose(('plan', 'settings', 'complaint'))}",
        lambda: add_model(choose(("vibration", "backbreak"))) + "/plan",
        lambda: user.upload_file(*choose(files), site_url),
    ]
    try:
        if (scenario := seed % SCENARIO_COUNT) < len(start_urls):
            random_user.open_page(start_urls[scenario]() or "/files")
            random_user.perform_actions(ACTION_COUNT)
        elif scenario == SCENARIO_COUNT - 1:
            random_user.use_plan_view(site_url)
        else:
            small_site.plan(PIT_CENTRE, issue="B4")
            for _ in range(DATA_CHANGE_COUNT):
                random_user.change_data(site_url)
        assert_plan_matches_command(user, small_site, cli)
        assert_verdicts_match_command(user, small_site, cli)
    finally:
        for kind, keys in existing.items():
            for key in workspace.list_entries(kind).keys() - keys:
                workspace.remove_entry(kind, key)


def assert_plan_matches_command(user, site, cli):
    """Assert that the page's caches give the charge, or the error, of the site's files."""
    response = user.post(f"{site.url}/plan", {"set:blast_x": "512400", "set:blast_y": "6248300"})
    result = cli("plan", site.folder, "--blast", "512400,6248300", "--json")
    if result.status == REFUSED_STATUS:
        assert response.codes == result.codes
    else:
        expected = result.answer["max_charge"]
        assert f'id="max-charge">{f"{expected:,g} kg" if expected else "None"}<' in response.html


def assert_verdicts_match_command(user, site, cli):
    """Assert that the table of readings has as many of each verdict as the command counts."""
    result = cli("check", site.folder, "--json")
    if result.status != REFUSED_STATUS:
        page = user.get(f"{site.url}/data/readings")
        page_count = int(match[1]) if (match := re.search(r"Page 1 of (\d+)", page.text)) else 1
        for number in range(2, page_count + 1):
            page.html += user.get(f"{site.url}/data/readings?page={number}").html
        for status, tag in (("passes", "good"), ("exceeds", "bad"), ("cannot_compare", "doubt")):
            assert page.html.count(f'class="tag {tag}"') == result.answer[status]
