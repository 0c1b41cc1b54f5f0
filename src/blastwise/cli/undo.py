"""``blastwise undo``."""

from dataclasses import asdict
from typing import Annotated

from cyclopts import Parameter

from blastwise.cli.models import SitePath
from blastwise.cli.output import Json, print_json, show_progress


def command(
    site: SitePath,
    /,
    *,
    revision: Annotated[
        str | None,
        Parameter(metavar="ID", help="From `blastwise history`; the latest change unless given."),
    ] = None,
    json: Json = False,
) -> None:
    """Take a change out of a site, as a new revision. Later changes stay."""
    from blastwise.site.api import Site

    with show_progress() as progress:
        undo = Site(site).undo(revision, progress=progress)
    if json:
        print_json(asdict(undo))
    else:
        print(f"{undo.summary}\nTo restore it, run undo with --revision {undo.id}.")
