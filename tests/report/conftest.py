from html.parser import HTMLParser

import pytest

import blastwise as bw
from blastwise.examples import backbreak_records, vibration_records

ODD_NAMES = {"School": "<script>alert(1)</script>", "Church": "$x_{$", "Village": "_shed"}


class Page(HTMLParser):
    """A page as a browser would take it: its text, each figure's text, and its tags."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.figures, self._words, self._inside = set(), [], [], [], None
        self.feed(html)
        self.text = " ".join("".join(self._words).split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name.endswith(("src", "href"))]
        if tag in ("svg", "style") and not self._inside:
            self._inside = tag
            self.figures += [[]] * (tag == "svg")
        self._words += [" "] * (tag in ("td", "th", "li", "p", "dt", "dd"))

    def handle_endtag(self, tag):
        if tag == self._inside:
            self._inside = None

    def handle_data(self, data):
        if self._inside != "style":
            (self.figures[-1] if self._inside else self._words).append(data)


@pytest.fixture(scope="session")
def page():
    def read(html):
        """Parse a page, and hold it to what every page promises."""
        parsed = Page(html)
        assert "script" not in parsed.tags
        assert all(link.startswith(("#", "data:")) for link in parsed.links)
        assert "safe" not in parsed.text.lower()
        assert not {"nan", "None", "inf"} & set(parsed.text.split())
        return parsed

    return read


@pytest.fixture(scope="session")
def odd_names():
    return set(ODD_NAMES.values())


@pytest.fixture(scope="session")
def records():
    return bw.read_records(vibration_records(blasts=24).replace({"Monitor": ODD_NAMES}))


@pytest.fixture(scope="session")
def law_model(records):
    return bw.fit(records, model="usbm", n_jobs=1)


@pytest.fixture(scope="session")
def site_model(records):
    return bw.fit(records, model="site-effects", n_jobs=1)


@pytest.fixture(scope="session")
def airblast_model(records):
    return bw.fit(records, "airblast", model="ambraseys-hendron", n_jobs=1)


@pytest.fixture(scope="session")
def backbreak_model():
    return bw.fit(backbreak_records(), model="linear", n_jobs=1)


@pytest.fixture(scope="session")
def drawn():
    def line(figure, label):
        """The x and y of the line that the legend gives this label."""
        (legend,) = figure.legends
        labels = [text.get_text() for text in legend.get_texts()]
        key = legend.legend_handles[labels.index(label)]

        def look(each):
            return each.get_color(), each.get_linestyle(), each.get_marker()

        return next(each for each in figure.axes[0].lines if look(each) == look(key)).get_data()

    return line
