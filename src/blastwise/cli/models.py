"""The options and the loaders that the commands which read a model or a site share."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Group, Parameter

from blastwise.cli.reading import ReadingOptions, parse_pairs
from blastwise.errors import BlastwiseError, ModelFileError
from blastwise.files import reject_input_overwrite
from blastwise.quantities import AIRBLAST
from blastwise.site import is_site

if TYPE_CHECKING:
    from blastwise.forecasting.model import SiteModel
    from blastwise.planning.question import Question
    from blastwise.site.api import Site

ModelPath = Annotated[Path, Parameter(help="The model.json that fit wrote, its folder, or a site.")]
SitePath = Annotated[Path, Parameter(help="The site's folder, which init made.")]
Confidence = Annotated[float, Parameter(help="The chance that a new blast stays under the bound.")]
Settings = Annotated[
    tuple[str, ...],
    Parameter(
        name="--set",
        metavar="ROLE=VALUE",
        negative="",
        consume_multiple=True,
        show_default=False,
        help="An input of the planned blast, such as distance=300m. Repeatable.",
    ),
]
SiteOrModel = Annotated[
    Path, Parameter(help="A site's folder; or a model, with --receptors and --limit.")
]
Blast = Annotated[
    str | None,
    Parameter(
        metavar="X,Y",
        allow_leading_hyphen=True,
        help="The blast's easting and northing; or its degrees, if the receptors are in degrees.",
    ),
]
Date = Annotated[str | None, Parameter(help='The day, or day and time: "2025-03-31 13:00".')]
ReceptorsFile = Annotated[
    Path | None,
    Parameter(help="A list, in place of a site's: name, distance or coordinates, any own limits."),
]
AirblastModel = Annotated[
    Path | None, Parameter(help="A model of airblast to meet too, in place of a site's.")
]
AirblastLimit = Annotated[str | None, Parameter(help="Such as 120dB.")]
PageFile = Annotated[
    Path | None,
    Parameter(
        name=["--output", "-o"],
        help="Also write an .html, .pdf, .csv or .xlsx. In a folder, it is named for you.",
    ),
]
_GROUP = Group("The limit and the bound", sort_key=5)


def _build_option(help_text: str) -> Parameter:
    return Parameter(help=help_text, group=_GROUP)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class LimitOptions:
    """The limit, and the bound that must meet it."""

    limit: Annotated[
        str | None,
        _build_option("A value such as 5mm/s, a name from `blastwise limits`, or a permit file."),
    ] = None
    limit_quantity: Annotated[
        Literal["vector", "component"] | None,
        _build_option("What the limit is on, if it does not say."),
    ] = None
    frequency: Annotated[str | None, _build_option("The expected frequency, in Hz.")] = None
    confidence: Annotated[
        float | None,
        _build_option("The chance that a new blast stays under the bound; 0.95 unless given."),
    ] = None
    bound: Annotated[
        Literal["prediction", "two-se", "normal", "tolerance"],
        _build_option("The upper line to use."),
    ] = "prediction"
    blasts: Annotated[
        int | None,
        _build_option(
            "The blasts in a counting permit's period; the records' own rate unless given."
        ),
    ] = None


def open_model(path: Path, reading: ReadingOptions | None, target: str = "ppv") -> SiteModel:
    """Return a model file's model, or a site's of ``target``, with the options' units applied."""
    from blastwise.forecasting.model_file import load_model_file

    options = reading or ReadingOptions()
    if not path.exists():
        raise ModelFileError(
            "model-not-found",
            f"There is no site or model file {path}. Give a site's folder, or the model.json that "
            "fit wrote.",
            field="model",
        )
    model = _open_site(path).model(target) if is_site(path) else load_model_file(path)
    unit = parse_pairs("unit", "ROLE=UNIT", options.unit)
    return model.stating(units=options.units, unit=unit, quantity=options.quantity)


def _open_site(path: Path) -> Site:
    from blastwise.site.api import Site

    return Site(path)


def list_model_files(*models: Path | None) -> list[Path]:
    """Return the files of some models or sites, which no output may replace."""
    from blastwise.forecasting.model_file import resolve_model_path

    files = []
    for path in filter(None, models):
        files += _open_site(path).list_files() if is_site(path) else [resolve_model_path(path)]
    return files


def protect_inputs(
    outputs: Iterable[Path | None],
    models: Iterable[Path | None],
    files: Iterable[Path | None],
    limits: LimitOptions | None,
) -> None:
    """Raise if an output would replace a model's or a site's file, one of ``files`` or a permit."""
    if paths := list(filter(None, outputs)):
        permit = limits.limit if limits else None
        reject_input_overwrite(paths, [*list_model_files(*models), *files, permit])


def build_question_options(
    limits: LimitOptions | None,
    reading: ReadingOptions | None,
    *,
    blast: str | None = None,
    settings: tuple[str, ...] = (),
    receptors: Path | None = None,
    airblast_model: Path | None = None,
    **other_options: Any,
) -> dict[str, Any]:
    """Return the keywords of ``parse_question`` that a command's options give."""
    options = {
        "receptors": receptors and (reading or ReadingOptions()).read_and_warn(receptors),
        "airblast_model": airblast_model and open_model(airblast_model, reading, AIRBLAST.role),
        "settings": parse_blast_settings(settings, blast),
        **asdict(limits or LimitOptions()),
        **other_options,
    }
    return {name: value for name, value in options.items() if value is not None}


def load_question(
    model: Path, reading: ReadingOptions | None, options: dict[str, Any], *, listed: bool = True
) -> Question:
    """Return the question for a model file, or for a site, which supplies its own defaults."""
    from blastwise.planning.question import parse_question

    if is_site(model):
        return _open_site(model).question(**options, listed=listed)
    return parse_question(open_model(model, reading), **options)


def parse_blast_settings(settings: tuple[str, ...], position: str | None = None) -> dict[str, str]:
    """Return the inputs of ``--set`` and ``--blast X,Y`` by role."""
    values = parse_pairs("set", "ROLE=VALUE", settings)
    if position is None:
        return values
    parts = position.split(",")
    if len(parts) != 2:
        raise BlastwiseError(
            "invalid-position",
            f"Write --blast X,Y with decimal points; got {position!r}.",
            field="blast",
        )
    return values | {"blast_x": parts[0], "blast_y": parts[1]}
