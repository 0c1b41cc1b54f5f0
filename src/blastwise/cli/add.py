"""``blastwise add``."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from blastwise.cli.check import EXIT_STATUS
from blastwise.cli.models import SitePath
from blastwise.cli.output import Json, print_result, show_progress
from blastwise.cli.reading import ReadingOptions
from blastwise.report.presenter import create_presenter


def command(
    site: SitePath,
    /,
    *files: Annotated[
        Path, Parameter(help="Readings or a blast log: files, or a folder.", required=True)
    ],
    holes: Annotated[Path | None, Parameter(help="The drill plans of those blasts.")] = None,
    accept: Annotated[
        bool, Parameter(negative="", help="Accept corrected and removed readings.")
    ] = False,
    keep_old: Annotated[
        bool, Parameter(negative="", help="Keep the site's readings, and add any that differ.")
    ] = False,
    dry_run: Annotated[
        bool, Parameter(negative="", help="Show what would change, and write nothing.")
    ] = False,
    json: Json = False,
    reading: ReadingOptions | None = None,
) -> int:
    """Add readings to a site, judge them, and fit its models again."""
    from blastwise.site.api import Site

    options = (reading or ReadingOptions()).keywords()
    with show_progress() as progress:
        result = Site(site).add(
            files,
            holes=holes,
            accept=accept,
            keep_old=keep_old,
            dry_run=dry_run,
            progress=progress,
            **options,
        )
    print_result(create_presenter(result), json=json)
    return EXIT_STATUS[result.verdict or "passes"]
