"""``blastwise history``."""

from dataclasses import asdict

from blastwise.cli.models import SitePath
from blastwise.cli.output import Json, print_json, print_table
from blastwise.formatting import format_name_list

MAX_PRINTED_FILES = 3


def command(site: SitePath, /, *, json: Json = False) -> None:
    """List every change to a site, oldest first."""
    from blastwise.site.api import Site

    revisions = Site(site).list_revisions()
    if json:
        print_json({"revisions": [asdict(revision) for revision in revisions]})
        return
    print_table(
        ("Revision", "Time", "Action", "Files", "Change"),
        (
            (
                revision.id,
                revision.local_time,
                f"{revision.action} (undone)" if revision.undone else revision.action,
                format_name_list(revision.files, MAX_PRINTED_FILES),
                revision.summary,
            )
            for revision in revisions
        ),
    )
