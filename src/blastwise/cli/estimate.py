"""``blastwise estimate``."""

from typing import Annotated

from cyclopts import Parameter

from blastwise.cli.models import PageFile, SitePath, list_model_files
from blastwise.cli.output import Json, print_json, print_result
from blastwise.files import reject_input_overwrite
from blastwise.report.export import export
from blastwise.report.presenter import create_presenter


def command(
    site: SitePath,
    /,
    *,
    at: Annotated[
        str,
        Parameter(
            metavar="NAME|X,Y",
            allow_leading_hyphen=True,
            help="A receptor, a monitor or coordinates.",
        ),
    ],
    blast_id: Annotated[str | None, Parameter(help="The recorded blast's id.")] = None,
    date: Annotated[str | None, Parameter(help="Its day, such as 2025-03-31.")] = None,
    confidence: Annotated[
        float, Parameter(help="The chance that the range holds the truth.")
    ] = 0.9,
    output: PageFile = None,
    json: Json = False,
) -> None:
    """Estimate what a recorded blast did at a house, to answer a complaint."""
    from blastwise.site.api import Site

    reject_input_overwrite([output] if output else [], list_model_files(site))
    estimate = Site(site).estimate(blast_id, date, at=at, confidence=confidence)
    written = export(estimate, output) if output else None
    presenter = create_presenter(estimate)
    if json:
        print_json(presenter.to_dict() | {"written": written and str(written)})
    else:
        print_result(presenter, json=False, written=written)
