"""``blastwise charge``."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from blastwise.cli.models import (
    AirblastLimit,
    AirblastModel,
    Blast,
    LimitOptions,
    ModelPath,
    ReceptorsFile,
    Settings,
    build_question_options,
    load_question,
    protect_inputs,
)
from blastwise.cli.output import (
    Json,
    print_result,
)
from blastwise.cli.reading import ReadingOptions
from blastwise.errors import BlastwiseError
from blastwise.planning.charge import ChargeTable
from blastwise.report.export import export
from blastwise.report.presenter import create_presenter


def command(
    model: ModelPath,
    /,
    *,
    distance: Annotated[str | None, Parameter(help="The distance to one receptor.")] = None,
    receptors: ReceptorsFile = None,
    table: Annotated[
        bool, Parameter(negative="", help="Give the table of charge against distance.")
    ] = False,
    blast: Blast = None,
    settings: Settings = (),
    airblast_model: AirblastModel = None,
    airblast_limit: AirblastLimit = None,
    output: Annotated[
        Path | None,
        Parameter(name=["--output", "-o"], help="Also write a .csv, .xlsx, .html or .pdf."),
    ] = None,
    json: Json = False,
    limits: LimitOptions | None = None,
    reading: ReadingOptions | None = None,
) -> int:
    """Find the largest charge per delay that meets the limits."""
    protect_inputs([output], [model, airblast_model], [receptors], limits)
    options = build_question_options(
        limits,
        reading,
        blast=blast,
        settings=settings,
        receptors=receptors,
        distance=distance,
        airblast_model=airblast_model,
        airblast_limit=airblast_limit,
    )
    try:
        question = load_question(model, reading, options)
    except BlastwiseError as error:
        if not (table and error.code == "no-receptors"):
            raise
        question = load_question(model, reading, options, listed=False)
    result = question.charge_table() if table else question.charge_limit()
    written = export(result, output) if output else None
    print_result(create_presenter(result), json=json, written=written)
    charges = (
        result.by_distance["max_charge"] if isinstance(result, ChargeTable) else [result.max_charge]
    )
    return 0 if any(charges) else 1
