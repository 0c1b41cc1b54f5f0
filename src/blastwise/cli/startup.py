"""``blastwise startup``."""

from typing import Annotated

from cyclopts import Parameter

from blastwise.cli.models import (
    AirblastLimit,
    Blast,
    Date,
    LimitOptions,
    PageFile,
    SitePath,
    build_question_options,
    protect_inputs,
)
from blastwise.cli.output import Json, print_json, print_result
from blastwise.report.export import export, require_format


def command(
    site: SitePath,
    /,
    *,
    smallest_charge: Annotated[str, Parameter(help="The smallest practical charge per delay.")],
    blast: Blast = None,
    charge: Annotated[str | None, Parameter(help="The charge per delay to work up to.")] = None,
    monitor_count: Annotated[int, Parameter(help="How many monitors you have.")] = 4,
    date: Date = None,
    airblast_limit: AirblastLimit = None,
    output: PageFile = None,
    json: Json = False,
    limits: LimitOptions | None = None,
) -> int:
    """Plan a new site's trial blasts, with their risks and where to put the monitors."""
    from blastwise.report.startup import StartupProgrammePresenter
    from blastwise.site.api import Site

    if output:
        require_format(StartupProgrammePresenter, output)
    protect_inputs([output], [site], [], limits)
    options = build_question_options(
        limits, None, blast=blast, charge=charge, date=date, airblast_limit=airblast_limit
    )
    programme = Site(site).plan_startup(smallest_charge, monitor_count=monitor_count, **options)
    written = export(programme, output) if output else None
    if json:
        print_json(programme.to_dict() | {"written": written and str(written)})
    else:
        print_result(StartupProgrammePresenter(programme), json=False, written=written)
    return 0 if programme.plan.verdict == "go" else 1
