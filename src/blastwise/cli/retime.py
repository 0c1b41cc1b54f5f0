"""``blastwise retime``."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from blastwise.cli.holes import BlastId, drop_drill_plan_options, read_plan
from blastwise.cli.models import (
    AirblastLimit,
    AirblastModel,
    Date,
    LimitOptions,
    ReceptorsFile,
    Settings,
    SiteOrModel,
    build_question_options,
    load_question,
    protect_inputs,
)
from blastwise.cli.output import (
    Json,
    Seed,
    print_json,
    print_result,
    show_progress,
)
from blastwise.cli.reading import ReadingOptions
from blastwise.report.export import export, require_format


def _build_interval_option(between: str) -> Parameter:
    help_text = f"The intervals allowed between {between}, in ms; the site's own unless given."
    return Parameter(metavar="LOW,HIGH", help=help_text)


def command(
    site: SiteOrModel,
    /,
    *,
    holes: Annotated[Path, Parameter(help="The drill plan.")],
    blast_id: BlastId = None,
    hole_interval: Annotated[str | None, _build_interval_option("holes")] = None,
    row_interval: Annotated[str | None, _build_interval_option("rows")] = None,
    signature: Annotated[
        Path | None, Parameter(help="A single hole's waveform, to simulate each timing with.")
    ] = None,
    date: Date = None,
    settings: Settings = (),
    receptors: ReceptorsFile = None,
    airblast_model: AirblastModel = None,
    airblast_limit: AirblastLimit = None,
    output: Annotated[
        Path | None,
        Parameter(
            name=["--output", "-o"],
            help="Write the retimed plan as .csv or .xlsx, or a report as .html, .pdf or an image.",
        ),
    ] = None,
    seed: Seed = 0,
    json: Json = False,
    limits: LimitOptions | None = None,
    reading: ReadingOptions | None = None,
) -> None:
    """Search for firing times that shake the receptors less, in the same firing order."""
    from blastwise.report.retiming import RetimingPresenter

    if output:
        require_format(RetimingPresenter, output)
    protect_inputs([output], [site, airblast_model], [holes, signature, receptors], limits)
    options = build_question_options(
        limits,
        drop_drill_plan_options(reading),
        holes=read_plan(holes, reading, alone=not receptors),
        blast_id=blast_id,
        settings=settings,
        receptors=receptors,
        airblast_model=airblast_model,
        airblast_limit=airblast_limit,
        date=date,
    )
    with show_progress() as progress:
        result = load_question(site, reading, options).retime(
            hole_interval=hole_interval,
            row_interval=row_interval,
            signature=signature,
            random_state=seed,
            progress=progress,
        )
    written = export(result, output) if output else None
    if json:
        print_json(result.to_dict() | {"written": written and str(written)})
        return
    print_result(RetimingPresenter(result), json=False, written=written)
    if result.changed and not written:
        print("Add -o FILE.csv for the plan with its new times.")
