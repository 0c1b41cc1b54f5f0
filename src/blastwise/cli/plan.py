"""``blastwise plan``."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from blastwise.cli.holes import BlastId, drop_drill_plan_options, read_plan
from blastwise.cli.models import (
    AirblastLimit,
    AirblastModel,
    Blast,
    Date,
    LimitOptions,
    PageFile,
    ReceptorsFile,
    Settings,
    SiteOrModel,
    build_question_options,
    load_question,
    protect_inputs,
)
from blastwise.cli.output import Json, print_json, print_result
from blastwise.cli.reading import ReadingOptions
from blastwise.errors import BlastwiseError
from blastwise.report.export import export, require_format
from blastwise.site import is_site


def command(
    site: SiteOrModel,
    /,
    *,
    blast: Blast = None,
    charge: Annotated[
        str | None, Parameter(help="The charge per delay; the largest allowed unless given.")
    ] = None,
    holes: Annotated[
        Path | None, Parameter(help="A drill plan, in place of --blast and --charge.")
    ] = None,
    blast_id: BlastId = None,
    date: Date = None,
    issue: Annotated[
        str | None,
        Parameter(
            metavar="BLAST_ID", help="Keep this forecast in the site. Issue it again to revise it."
        ),
    ] = None,
    settings: Settings = (),
    receptors: ReceptorsFile = None,
    airblast_model: AirblastModel = None,
    airblast_limit: AirblastLimit = None,
    output: PageFile = None,
    json: Json = False,
    limits: LimitOptions | None = None,
    reading: ReadingOptions | None = None,
) -> int:
    """Say whether a shot is a go, and give its largest charge."""
    from blastwise.report.plan import PlanPresenter
    from blastwise.site.api import Site

    if output:
        require_format(PlanPresenter, output)
    protect_inputs([output], [site, airblast_model], [receptors, holes], limits)
    drill_plan = read_plan(holes, reading, alone=not receptors) if holes else None
    options = build_question_options(
        limits,
        drop_drill_plan_options(reading) if holes else reading,
        holes=drill_plan,
        blast_id=blast_id,
        blast=blast,
        settings=settings,
        receptors=receptors,
        airblast_model=airblast_model,
        airblast_limit=airblast_limit,
        charge=charge,
        date=date,
    )
    if is_site(site):
        plan = Site(site).plan(issue=issue, **options)
    elif issue is None:
        plan = load_question(site, reading, options).plan()
    else:
        raise BlastwiseError(
            "issue-without-site", f"--issue keeps a forecast in a site, and {site} is not one."
        )
    written = export(plan, output) if output else None
    if json:
        print_json(plan.to_dict() | {"written": written and str(written)})
    else:
        print_result(PlanPresenter(plan), json=False, written=written)
    return 0 if plan.verdict == "go" else 1
