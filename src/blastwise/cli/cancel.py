"""``blastwise cancel``."""

from dataclasses import asdict
from typing import Annotated

from cyclopts import Parameter

from blastwise.cli.models import SitePath
from blastwise.cli.output import Json, print_json, show_progress


def command(
    site: SitePath,
    /,
    *,
    blast_id: Annotated[str, Parameter(help="The issued or logged blast.")],
    json: Json = False,
) -> None:
    """Mark an issued or logged blast as not fired."""
    from blastwise.site.api import Site

    with show_progress() as progress:
        revision = Site(site).cancel(blast_id, progress=progress)
    if json:
        print_json(asdict(revision))
    else:
        print(f"{revision.summary} It needs no reading, and earns no allowance.")
