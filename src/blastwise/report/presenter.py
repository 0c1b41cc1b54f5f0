"""The base class of presenters, and the registry that finds a result's presenter.

One presenter turns one type of result into every output: terminal text, JSON, a table, a figure,
a report and a notebook view. A presenter's module imports Matplotlib and Jinja only inside the
methods that need them, so that a command that prints text does not wait for either.
"""

import datetime
import re
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar

from blastwise.files import sanitize_file_stem

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from blastwise.letterhead import Letterhead

REPORT_SUFFIXES = (".html", ".pdf")
TABLE_SUFFIXES = (".csv", ".xlsx")
IMAGE_SUFFIXES = (".svg", ".png")

PRESENTERS = {
    "ChargeLimit": "charge:ChargeLimitPresenter",
    "ChargeTable": "charge:ChargeTablePresenter",
    "Plan": "plan:PlanPresenter",
    "Explanation": "explanation:ExplanationPresenter",
    "StartupProgramme": "startup:StartupProgrammePresenter",
    "SiteMap": "map:SiteMapPresenter",
    "Retiming": "retiming:RetimingPresenter",
    "Designs": "design:DesignsPresenter",
    "Holes": "holes:HolesPresenter",
    "Waveform": "waveform:WaveformPresenter",
    "Compliance": "compliance:CompliancePresenter",
    "Tally": "counting:TallyPresenter",
    "Allowance": "counting:AllowancePresenter",
    "TrackRecord": "track_record:TrackRecordPresenter",
    "Return": "site:ReturnPresenter",
    "Review": "site:ReviewPresenter",
    "Estimate": "site:EstimatePresenter",
    "IngestResult": "site:IngestResultPresenter",
    "SiteModel": "fit:SiteModelPresenter",
    "Study": "study:StudyPresenter",
    "TrainedModel": "study:TrainedModelPresenter",
    "SerializableRegressor": "estimators:EstimatorPresenter",
    "SwarmResult": "estimators:SwarmResultPresenter",
}
"""The presenter of each result class. They are named, since importing them all takes seconds."""


@dataclass(frozen=True)
class TextTable:
    """A table in a presenter's terminal output, whose cells are already formatted."""

    headers: Sequence[str]
    rows: Sequence[Sequence[object]]


type TextBlock = str | TextTable


@dataclass(frozen=True)
class SiteLayout:
    """The points of a location plan, in ``unit``.

    ``points`` may have the columns ``monitor``, ``monitor_x``, ``monitor_y``, ``blast_x`` and
    ``blast_y``, with gaps and repeats. ``marked`` are the monitors to mark, and ``mark_label`` why.
    """

    points: pd.DataFrame
    unit: str | None
    marked: Sequence[str] = ()
    mark_label: str = ""


class Presenter[Result]:
    """Presents one result. A subclass overrides the outputs that its result has."""

    suffixes: ClassVar[tuple[str, ...]] = ()
    """The kinds of file that `encode_file` can produce."""
    notebook_template: ClassVar[str] = "notebook/text.html"
    letterhead_override: Letterhead | None = None
    """Replaces ``letterhead`` in the report."""

    def __init__(self, result: Result) -> None:
        self.result = result

    @property
    def headline(self) -> str:
        """The result on one line."""
        raise self._build_unsupported_error("headline")

    @property
    def letterhead(self) -> Letterhead | None:
        """The site's letterhead, if the result comes from a site."""
        return None

    @property
    def subject(self) -> Sequence[object]:
        """What tells this result's file name from those of others of its kind."""
        return [datetime.date.today()]

    def build_text(self) -> list[TextBlock]:
        """Return the lines and tables of the terminal output."""
        return [self.headline]

    def format_repr(self) -> str:
        """Return the result's ``repr``."""
        return f"<{self.headline}>"

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON output as plain data."""
        raise self._build_unsupported_error("JSON form")

    def to_frame(self) -> pd.DataFrame:
        """Return the table that a spreadsheet gets."""
        raise self._build_unsupported_error("table")

    def draw_figure(self) -> Figure:
        """Draw the main figure."""
        raise self._build_unsupported_error("figure")

    def build_site_layout(self) -> SiteLayout | None:
        """Return the coordinates for the report's location plan, if the result has any."""
        return None

    def render_report(self) -> str:
        """Return the report as one HTML page that needs no other file."""
        raise self._build_unsupported_error("report")

    def render_template(self, name: str, **context: Any) -> str:
        """Render a template with ``result`` and ``presenter`` in its context."""
        from blastwise.report.html import render_template

        return render_template(name, **{"result": self.result, "presenter": self} | context)

    def render_notebook_view(self) -> str:
        """Return the HTML that a notebook shows."""
        # The styles of an inline SVG would apply to the whole notebook, so it is an image.
        image = b64encode(self.encode_image("svg")).decode()
        return self.render_template(self.notebook_template, image=image)

    def encode_image(self, image_format: str) -> bytes:
        """Return the main figure as ``"svg"`` or ``"png"``."""
        from blastwise.report.figures.style import encode_figure

        return encode_figure(self.draw_figure(), image_format)

    def encode_file(self, suffix: str) -> bytes:
        """Return the content of a file with one of the ``suffixes``."""
        if suffix in TABLE_SUFFIXES:
            from blastwise.io import encode_table

            return encode_table(self.to_frame(), suffix)
        if suffix in IMAGE_SUFFIXES:
            return self.encode_image(suffix.removeprefix("."))
        if suffix == ".pdf":
            from blastwise.report.pdf import render_pdf

            return render_pdf(self.render_report())
        return self.render_report().encode()

    def build_file_name(self, suffix: str = ".html") -> str:
        """Return a name such as ``hill-quarry-plan-b052-2026-01-12.html``."""
        kind = re.sub(r"(?<=.)(?=[A-Z])", "-", type(self.result).__name__)
        parts = [self.letterhead.site if self.letterhead else "", kind, *self.subject]
        stems = (sanitize_file_stem(str(part)) for part in parts)
        return "-".join(filter(None, stems)).lower() + suffix

    def _build_unsupported_error(self, output: str) -> TypeError:
        return TypeError(f"A {type(self.result).__name__} has no {output}.")


def create_presenter(
    result: object, letterhead: Letterhead | None = None, **options: Any
) -> Presenter[Any]:
    """Return the presenter of ``result``. ``options`` are those of the presenter's constructor.

    ``letterhead`` replaces the result's own in the report.
    """
    for result_class in type(result).__mro__:
        if name := PRESENTERS.get(result_class.__name__):
            presenter = resolve_name(f"blastwise.report.{name}")(result, **options)
            presenter.letterhead_override = letterhead
            return presenter
    raise TypeError(f"There is no presenter for a {type(result).__name__}.")
