"""``blastwise init``."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Group, Parameter

from blastwise.cli.output import Json, print_json
from blastwise.cli.reading import ReadingOptions, parse_pairs

_PERMIT_GROUP = Group("The permit", sort_key=3)


def _build_permit_option(help: str, metavar: str | None = None) -> Parameter:
    return Parameter(
        help=help, group=_PERMIT_GROUP, metavar=metavar, negative="", show_default=False
    )


def command(
    site: Annotated[Path, Parameter(help="The folder to make.")],
    /,
    *,
    receptors: Annotated[
        Path | None, Parameter(help="A list: name, coordinates or distance, own limit, group.")
    ] = None,
    name: Annotated[str, Parameter(help="The site's name on its reports.")] = "",
    client: Annotated[str, Parameter(help="Whom the reports are for.")] = "",
    author: Annotated[str, Parameter(help="Who makes the reports.")] = "",
    revision: Annotated[str, Parameter(help="The reports' revision, such as B.")] = "",
    permit_reference: Annotated[str, Parameter(help="The permit's number on the reports.")] = "",
    logo: Annotated[Path | None, Parameter(help="A .png, .jpg or .svg for the reports.")] = None,
    law: Annotated[
        str | None, Parameter(metavar="K,B", help="Your own PPV law, to start from.")
    ] = None,
    from_site: Annotated[
        Path | None, Parameter(help="A site in similar rock, whose laws to start from.")
    ] = None,
    limit: Annotated[
        str | None,
        _build_permit_option(
            "A value such as 5mm/s, a name from `blastwise limits`, or a permit file."
        ),
    ] = None,
    airblast_limit: Annotated[
        str | None, _build_permit_option("Such as 120dB; none takes airblast out of a rule.")
    ] = None,
    limit_quantity: Annotated[
        Literal["vector", "component"] | None,
        _build_permit_option("What the limit is on, if it does not say."),
    ] = None,
    group: Annotated[
        tuple[str, ...],
        _build_permit_option("The limit of a group of receptors. Repeatable.", "GROUP=LIMIT"),
    ] = (),
    year_start: Annotated[
        str | None, _build_permit_option("The first day of a fixed year.", "MM-DD")
    ] = None,
    rolling_months: Annotated[
        int | None, _build_permit_option("The length of a rolling period.")
    ] = None,
    leave_out_untriggered: Annotated[
        bool, _build_permit_option("Do not count blasts that stayed below every trigger.")
    ] = False,
    blasts: Annotated[
        int | None,
        _build_permit_option(
            "The blasts in the permit's period; the records' own rate unless given."
        ),
    ] = None,
    frequency: Annotated[
        float | None, _build_permit_option("The expected frequency, in Hz.")
    ] = None,
    confidence: Annotated[
        float | None,
        _build_permit_option("The chance that a blast stays under its bound; 0.95 unless given."),
    ] = None,
    json: Json = False,
    reading: ReadingOptions | None = None,
) -> None:
    """Make a site: a folder that keeps the receptors, the permit, the records and the forecasts."""
    from blastwise.quantities import LIMITED_OUTCOMES
    from blastwise.site import SETTINGS_FILE
    from blastwise.site.api import Site

    snapshot = Site.create(
        site,
        receptors=receptors,
        name=name,
        client=client,
        author=author,
        revision=revision,
        permit_reference=permit_reference,
        logo=logo,
        law=law,
        from_site=from_site,
        groups=parse_pairs("group", "GROUP=LIMIT", group),
        limit=limit,
        airblast_limit=airblast_limit,
        limit_quantity=limit_quantity,
        year_start=year_start,
        rolling_months=rolling_months,
        count_below_trigger=False if leave_out_untriggered else None,
        blasts=blasts,
        frequency=frequency,
        confidence=confidence,
        **(reading or ReadingOptions()).keywords(),
    ).load_snapshot()
    names = snapshot.receptors.table["receptor"].tolist()
    permit = snapshot.permit.common
    if json:
        print_json(
            {
                "site": str(site),
                "name": snapshot.letterhead.site,
                "receptors": names,
                "limit": permit and permit.to_dict(),
                "settings": snapshot.settings.model_dump(),
            }
        )
        return
    print(f"Made the site {snapshot.letterhead.site} in {site}. Receptors: {len(names)}.")
    print(f"Limit: {permit.describe()}" if permit else "There is no common limit.")
    if from_site:
        for outcome in LIMITED_OUTCOMES:
            source = snapshot.models.get_model(outcome.role).evidence.source
            print(f"{outcome.name} starts from {source}.")
    print(f"Its settings are in {site / SETTINGS_FILE}, which you may edit.")
    print(
        "Next, add any records that you have with `blastwise add`, or plan a shot with "
        "`blastwise plan`, or trial blasts with `blastwise startup`."
    )
