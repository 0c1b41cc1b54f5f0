"""``blastwise predict``."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from blastwise.cli.holes import drop_drill_plan_options, read_plan
from blastwise.cli.models import (
    Confidence,
    ModelPath,
    Settings,
    list_model_files,
    open_model,
    parse_blast_settings,
)
from blastwise.cli.output import Json, TableFile, print_result, print_warnings
from blastwise.cli.reading import ReadingOptions
from blastwise.errors import BlastwiseError
from blastwise.files import reject_input_overwrite


def command(
    model: ModelPath,
    file: Annotated[Path | None, Parameter(help="A table of planned blasts.")] = None,
    /,
    *,
    holes: Annotated[
        Path | None, Parameter(help="The drill plans of the blasts that the rows name.")
    ] = None,
    settings: Settings = (),
    confidence: Confidence = 0.95,
    limit: Annotated[
        str | None, Parameter(help="Also give the chance of exceeding this value.")
    ] = None,
    output: TableFile = None,
    json: Json = False,
    reading: ReadingOptions | None = None,
) -> None:
    """Forecast planned blasts, with an upper bound."""
    from blastwise.io import write_table
    from blastwise.report.fit import MAX_PRINTED_PREDICTIONS, Predictions, PredictionsPresenter

    plans = read_plan(holes, reading) if holes else None
    reading = drop_drill_plan_options(reading) if holes else reading
    fitted = open_model(model, reading)
    if (file is None) == (not settings):
        example = " ".join(f"--set {name}=VALUE" for name in fitted.required_inputs)
        raise BlastwiseError(
            "missing-planned-blast", f"Give either a file of planned blasts, or {example}."
        )
    records = (reading or ReadingOptions()).read_and_warn(file) if file else None
    input_paths = [path for source in (records, plans) if source for path in source.paths]
    reject_input_overwrite([output] if output else [], [*list_model_files(model), *input_paths])
    planned = records or parse_blast_settings(settings)
    table = fitted.predict(planned, confidence, limit, holes=plans)
    presenter = PredictionsPresenter(Predictions(fitted, planned, confidence, limit, table))
    print_warnings(table["note"][table["median"].isna()][:MAX_PRINTED_PREDICTIONS])
    if output:
        write_table(presenter.to_frame(), output)
    print_result(presenter, json=json, written=output)
    unprinted_count = len(table) - MAX_PRINTED_PREDICTIONS
    if unprinted_count > 0 and not (json or output):
        print(f"{unprinted_count:,} more rows: add -o FILE.csv for them all.")
