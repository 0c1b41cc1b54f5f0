"""``blastwise map``."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from blastwise.cli.models import (
    LimitOptions,
    ModelPath,
    Settings,
    build_question_options,
    load_question,
    protect_inputs,
)
from blastwise.cli.output import Json, print_json, print_text
from blastwise.cli.reading import ReadingOptions
from blastwise.files import write_files_atomically
from blastwise.report.export import require_format


def command(
    model: ModelPath,
    /,
    *,
    charge: Annotated[
        str | None, Parameter(help="The charge per delay; the latest blast's unless given.")
    ] = None,
    blast: Annotated[
        str | None,
        Parameter(
            metavar="X,Y",
            allow_leading_hyphen=True,
            help="The blast's coordinates; the latest blast's unless given.",
        ),
    ] = None,
    receptors: Annotated[
        Path | None, Parameter(help="A list: name, coordinates, and any own limits.")
    ] = None,
    settings: Settings = (),
    radius: Annotated[
        str | None, Parameter(help="How far to map from the blast; the whole site unless given.")
    ] = None,
    cells: Annotated[int, Parameter(help="The grid's nodes along each side.")] = 200,
    output: Annotated[
        tuple[Path, ...],
        Parameter(
            name=["--output", "-o"],
            negative="",
            show_default=False,
            help="A .svg, .png, .dxf or .geojson file; map.svg unless given. Repeatable.",
        ),
    ] = (Path("map.svg"),),
    crs: Annotated[
        str | None, Parameter(help="The mine's grid, such as EPSG:32756. GeoJSON needs it.")
    ] = None,
    json: Json = False,
    limits: LimitOptions | None = None,
    reading: ReadingOptions | None = None,
) -> None:
    """Draw vibration and allowed-charge contours."""
    from blastwise.report.map import SiteMapPresenter

    suffixes = {path: require_format(SiteMapPresenter, path) for path in output}
    protect_inputs(output, [model], [receptors], limits)
    options = build_question_options(
        limits, reading, blast=blast, settings=settings, receptors=receptors, charge=charge
    )
    site_map = load_question(model, reading, options).site_map(cells=cells, radius=radius)
    presenter = SiteMapPresenter(site_map, crs)
    write_files_atomically({path: presenter.encode_file(suffixes[path]) for path in output})
    if json:
        print_json(presenter.to_dict() | {"written": list(map(str, output))})
    else:
        print_text([*presenter.build_text(), *(f"Written: {path}" for path in output)])
