"""``blastwise fit``."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from blastwise.cli.holes import drop_drill_plan_options, read_plan
from blastwise.cli.output import (
    Jobs,
    Json,
    Seed,
    print_json,
    print_text,
    print_warnings,
    show_progress,
)
from blastwise.cli.reading import ReadingOptions
from blastwise.files import reject_input_overwrite, write_files_atomically
from blastwise.report.export import render_file_content
from blastwise.report.presenter import REPORT_SUFFIXES, create_presenter


def command(
    files: Annotated[list[Path], Parameter(help="The records: files, or a folder.", negative="")],
    /,
    *,
    target: Annotated[str | None, Parameter(help="The role or header to forecast.")] = None,
    inputs: Annotated[
        list[str] | None,
        Parameter(name="--input", negative="", help="Use exactly these columns. Repeatable."),
    ] = None,
    model: Annotated[
        str,
        Parameter(
            help="auto, or a model such as usbm, site-effects, svr-rbf or elm-lso. For the "
            "published protocols, svr-rbf-paper or elm-lso-paper."
        ),
    ] = "auto",
    holes: Annotated[
        Path | None,
        Parameter(help="The blasts' drill plans, to learn timing from: a file, or a folder."),
    ] = None,
    law: Annotated[
        str | None,
        Parameter(help="K,B: your own K and slope to start from, in the records' units."),
    ] = None,
    compare: Annotated[
        Literal["auto", "all"],
        Parameter(help="auto fits only the models that can be kept; all gives the whole table."),
    ] = "auto",
    output: Annotated[
        Path,
        Parameter(
            name=["--output", "-o"],
            help="The folder for model.json and report.html; or NAME.pdf, beside NAME.json.",
        ),
    ] = Path("blastwise-output"),
    seed: Seed = 0,
    jobs: Jobs = -1,
    json: Json = False,
    reading: ReadingOptions | None = None,
) -> None:
    """Compare models on held-out blasts; write the best and its report."""
    plans = read_plan(holes, reading) if holes else None
    reading = drop_drill_plan_options(reading) if holes else reading
    records = (reading or ReadingOptions()).read(files)
    model_file, report_file = output / "model.json", output / "report.html"
    if output.suffix.lower() in REPORT_SUFFIXES and not output.is_dir():
        model_file, report_file = output.with_suffix(".json"), output
    reject_input_overwrite(
        [model_file, report_file], [*records.paths, *(plans.paths if plans else ())]
    )

    from blastwise.compiled import register_compile_listener
    from blastwise.forecasting.fitting import fit

    with show_progress() as progress, register_compile_listener(progress):
        fitted = fit(
            records,
            target,
            inputs,
            model,
            seed,
            holes=plans,
            law=law,
            compare=compare,
            n_jobs=jobs,
            progress=progress,
        )
        progress("Writing the report", 0, 1)
        write_files_atomically(
            {path: render_file_content(fitted, path) for path in (model_file, report_file)}
        )
    print_warnings(fitted.evidence.warnings)
    presenter = create_presenter(fitted)
    if json:
        paths = {"model_file": str(model_file), "report": str(report_file)}
        print_json(presenter.to_dict() | paths)
    else:
        print_text([*presenter.build_text(), "", f"Model:  {model_file}", f"Report: {report_file}"])
