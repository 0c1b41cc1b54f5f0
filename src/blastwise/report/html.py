"""Filling in HTML templates. Everything is escaped unless it is a figure."""

import re
from datetime import date
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from blastwise import formatting
from blastwise.diagnostics import format_plain_text
from blastwise.letterhead import Letterhead
from blastwise.limits.rule import CONFIRMATIONS
from blastwise.models.catalogue import describe_model
from blastwise.quantities import format_role_label
from blastwise.report.compliance import STATUS_LABELS
from blastwise.report.presenter import Presenter, create_presenter
from blastwise.version import __version__

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def render_inline_svg(figure: Figure) -> Markup:
    """A figure as an element of a page. Matplotlib escapes the text inside it."""
    from blastwise.report.figures.style import encode_figure

    text = encode_figure(figure).decode()
    return Markup(text[text.index("<svg") :])


def format_superscripts(text: str) -> Markup:
    """Set the powers in a law's equation as superscripts.

    >>> format_superscripts("K (W/R^1.5)^(b/2)")
    Markup('K (W/R<sup>1.5</sup>)<sup>b/2</sup>')
    """
    return Markup(re.sub(r"\^(?:\(([^()]*)\)|(−?[\w.]*\w))", r"<sup>\1\2</sup>", str(escape(text))))


def escape_css_string(text: str) -> Markup:
    """Text for a string in a style sheet, where HTML's escapes do not apply.

    >>> escape_css_string('A "b"')
    Markup('A\\\\000020\\\\000022b\\\\000022')
    """
    return Markup(re.sub(r"[^A-Za-z0-9-]", lambda match: f"\\{ord(match[0]):06x}", text))


def load_letterhead(presenter: Presenter[Any]) -> tuple[Letterhead, str]:
    """Return a report's letterhead, and its logo as a data URL or an empty string."""
    from blastwise.site.logo import encode_logo, read_logo
    from blastwise.site.settings import read_default_letterhead

    letterhead = presenter.letterhead_override or presenter.letterhead or read_default_letterhead()
    logo = letterhead.logo
    return letterhead, encode_logo(logo.name, read_logo(logo)) if logo else ""


def draw_location_plan(presenter: Presenter[Any]) -> Figure | None:
    """Draw a report's location plan, or return None if no receptor has coordinates."""
    from blastwise.report.figures.location import draw_location_figure

    layout = presenter.build_site_layout()
    if layout is None or layout.points.reindex(columns=["monitor_x", "monitor_y"]).dropna().empty:
        return None
    return draw_location_figure(layout)


@cache
def get_template_environment() -> Environment:
    """The report's templates, with the filters svg, number, amount, chance, label and powers.

    The macros in ``parts/`` take a result and nothing else, so any page can import them.
    """
    templates = Environment(
        loader=PackageLoader("blastwise.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=format_plain_text,
    )
    templates.filters.update(
        svg=render_inline_svg,
        number=formatting.format_number,
        amount=formatting.format_amount,
        chance=formatting.format_probability,
        label=format_role_label,
        powers=format_superscripts,
        # A table that was passed in Python has no file name.
        source=partial(re.sub, r"\bDataFrame$", "the supplied table"),
        css=escape_css_string,
    )
    templates.globals.update(
        version=__version__,
        today=date.today,
        load_letterhead=load_letterhead,
        draw_location_plan=draw_location_plan,
        confirmations=CONFIRMATIONS,
        describe_model=describe_model,
        status_labels=STATUS_LABELS,
        present=create_presenter,
    )
    return templates


def render_template(template: str, **context: Any) -> str:
    """Fill in a template."""
    return get_template_environment().get_template(template).render(context)
