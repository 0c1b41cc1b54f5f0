"""``blastwise check``."""

from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from blastwise.cli.models import list_model_files, open_model
from blastwise.cli.output import Json, print_result
from blastwise.cli.reading import ReadingOptions
from blastwise.errors import BlastwiseError
from blastwise.files import reject_input_overwrite
from blastwise.report.export import export, require_format
from blastwise.report.presenter import create_presenter
from blastwise.site import is_site

EXIT_STATUS = {"passes": 0, "exceeds": 1, "cannot_compare": 3}

LimitQuantity = Annotated[
    Literal["vector", "component"] | None,
    Parameter(help="What the limit is on, if it does not say."),
]


def command(
    files: Annotated[
        list[Path], Parameter(help="The readings: files or a folder; or a site.", negative="")
    ],
    /,
    *,
    limit: Annotated[
        str | None,
        Parameter(
            help="A value such as 5mm/s, a name from `blastwise limits`, or a permit file. "
            "A monitor's own limit replaces it."
        ),
    ] = None,
    limit_quantity: LimitQuantity = None,
    start: Annotated[
        str | None, Parameter(name="--from", help="The first day to judge, such as 2025-03-01.")
    ] = None,
    end: Annotated[str | None, Parameter(name="--to", help="The last day to judge.")] = None,
    model: Annotated[
        Path | None, Parameter(help="Also set this model's forecasts against the readings.")
    ] = None,
    output: Annotated[
        Path | None,
        Parameter(name=["--output", "-o"], help="Also write an .html, .pdf, .csv or .xlsx."),
    ] = None,
    json: Json = False,
    reading: ReadingOptions | None = None,
) -> int:
    """Judge readings against a limit or a permit."""
    from blastwise.limits import check
    from blastwise.report.compliance import CompliancePresenter

    if output:
        require_format(CompliancePresenter, output)

    reading = reading or ReadingOptions()
    inputs: list[Path | str | None] = [reading.blast_log, reading.monitors, limit]
    if len(files) == 1 and is_site(files[0]):
        from blastwise.site.api import Site

        if reading.keywords():
            raise BlastwiseError(
                "reading-options-with-site",
                "A site's readings are read when they are added, so it takes no reading options "
                "here.",
            )
        site = Site(files[0])
        compliance: Any = site.check(start, end, limit=limit, limit_quantity=limit_quantity)
        records: Any = site.load_snapshot().readings if model else None
        if model and records is None:
            raise BlastwiseError("no-records", "--model needs readings, and the site has none.")
        inputs += site.list_files()
    else:
        records = reading.read_and_warn(files)
        compliance = check(records, limit, limit_quantity=limit_quantity, start=start, end=end)
        inputs += records.paths
    model_review = None
    if model:
        from blastwise.site.review import review

        inputs += list_model_files(model)
        model_review = review(open_model(model, reading), records)
    if output:
        reject_input_overwrite([output], inputs)
        output = export(compliance, output, review=model_review)
    print_result(create_presenter(compliance, review=model_review), json=json, written=output)
    return EXIT_STATUS[compliance.verdict]
