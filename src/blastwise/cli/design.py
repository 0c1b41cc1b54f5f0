"""``blastwise design``."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Group, Parameter

from blastwise.cli.models import (
    Date,
    LimitOptions,
    ModelPath,
    Settings,
    build_question_options,
    load_question,
    open_model,
    parse_blast_settings,
    protect_inputs,
)
from blastwise.cli.output import (
    Json,
    print_result,
    print_warnings,
)
from blastwise.cli.reading import ReadingOptions, parse_pairs
from blastwise.errors import BlastwiseError
from blastwise.forecasting.model import SiteModel
from blastwise.io import read_outline
from blastwise.planning.charge import ChargeLimit
from blastwise.planning.design import Bench, Designs, Floors, Prices, Rock, Trim, design
from blastwise.planning.question import Question
from blastwise.records.drill_plan import Holes
from blastwise.report.design import PLAN_SUFFIXES, DesignsPresenter, require_outline
from blastwise.report.export import export, require_format
from blastwise.site import is_site

_BENCH = Parameter(name="*", group=Group("The bench, the floors and the costs", sort_key=3))
_TRIM = Parameter(name="*", negative="", group=Group("The rows along the wall", sort_key=3))
_ROCK = Parameter(name="*", group=Group("The published formulas", sort_key=4))
_OTHER_LIMITS_GROUP = Group("Other limits", sort_key=4)


def _build_option(help_text: str, metavar: str | None = None) -> Parameter:
    return Parameter(help=help_text, metavar=metavar, group=_OTHER_LIMITS_GROUP)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class OtherLimitOptions:
    """Models of other outcomes, with their limits."""

    vibration_model: Annotated[
        Path | None, _build_option("Caps the charge per delay, with --distance or --receptors.")
    ] = None
    distance: Annotated[str | None, _build_option("The distance to one receptor.")] = None
    receptors: Annotated[Path | None, _build_option("A list, as for `blastwise charge`.")] = None
    blast: Annotated[str | None, _build_option("The blast's coordinates.", "X,Y")] = None
    flyrock_model: Annotated[Path | None, _build_option("A model of flyrock.")] = None
    max_flyrock: Annotated[str | None, _build_option("The most that its bound may be.")] = None
    fragmentation_model: Annotated[Path | None, _build_option("A model of fragment size.")] = None
    max_fragmentation: Annotated[str | None, _build_option("The most that its bound may be.")] = (
        None
    )


def command(
    model: ModelPath,
    /,
    *,
    max_backbreak: Annotated[
        str | None,
        Parameter(
            help="The most that the backbreak bound may be. A site keeps its last issued one."
        ),
    ] = None,
    outline: Annotated[
        Path | None,
        Parameter(help="The blast's corners, as a table or a DXF polyline, for a drill plan."),
    ] = None,
    free_face: Annotated[
        int, Parameter(help="The outline's edge that is the free face; 1 joins corners 1 and 2.")
    ] = 1,
    issue: Annotated[
        str | None,
        Parameter(metavar="ID", help="Keep option 1 and its forecasts in the site, as this blast."),
    ] = None,
    date: Date = None,
    settings: Settings = (),
    output: Annotated[
        Path | None,
        Parameter(
            name=["--output", "-o"],
            help="Also write a report, a .csv or .xlsx table, or a .svg or .png chart. With an "
            "outline, a .csv, .xlsx, .xml (IREDES) or .dxf file holds the holes of option 1.",
        ),
    ] = None,
    json: Json = False,
    bench: Annotated[Bench | None, _BENCH] = None,
    floors: Annotated[Floors | None, _BENCH] = None,
    prices: Annotated[Prices | None, _BENCH] = None,
    trim: Annotated[Trim | None, _TRIM] = None,
    rock: Annotated[Rock | None, _ROCK] = None,
    others: OtherLimitOptions | None = None,
    limits: LimitOptions | None = None,
    reading: ReadingOptions | None = None,
) -> int:
    """Find drillable patterns that meet a backbreak target, and lay out the first."""
    others, limits = others or OtherLimitOptions(), limits or LimitOptions()
    paths = {"flyrock": others.flyrock_model, "fragmentation": others.fragmentation_model}
    models = {role: open_model(path, reading, role) for role, path in paths.items() if path}
    input_models = [model, others.vibration_model, *paths.values()]
    protect_inputs([output], input_models, [others.receptors, outline], limits)
    if output:
        require_format(DesignsPresenter, output)
        require_outline(output.suffix.lower(), has_outline=outline is not None)
    corners = outline and read_outline(outline, free_face, **_select_outline_options(reading))
    options: dict[str, Any] = {
        "bench": bench,
        "floors": floors,
        "prices": prices,
        "rock": rock,
        "trim": trim,
        "settings": parse_blast_settings(settings),
    }
    if is_site(model):
        from blastwise.site.api import Site

        options |= _build_site_terms(model, others, limits, reading or ReadingOptions())
        result = Site(model).design(
            max_backbreak,
            outline=corners,
            issue=issue,
            date=date,
            max_flyrock=others.max_flyrock,
            max_fragmentation=others.max_fragmentation,
            models=models,
            **options,
        )
    else:
        models["backbreak"] = open_model(model, reading, "backbreak")
        _require_model_options(max_backbreak, issue or date)
        result = _design_from_models(models, max_backbreak, others, limits, reading, options)
        if corners:
            result = result.lay_out(corners, _bind_question(others, limits, reading))
    written = output and _write_output(result, output, has_outline=outline is not None)
    presenter = DesignsPresenter(result)
    print_warnings(presenter.list_warnings())
    print_result(presenter, json=json, written=written)
    return 0 if result.feasible else 1


def _write_output(result: Designs, output: Path, *, has_outline: bool) -> Path | None:
    """Write the file, unless it is to hold the drill plan of a pattern that was not found."""
    if has_outline and not result.feasible and output.suffix.lower() in PLAN_SUFFIXES:
        return None
    return export(result, output)


def _select_outline_options(reading: ReadingOptions | None) -> dict[str, Any]:
    keywords = (reading or ReadingOptions()).keywords()
    names = ("units", "encoding", "decimal", "sheet", "columns")
    return {name: keywords[name] for name in names if keywords.get(name)}


def _build_site_terms(
    site: Path, others: OtherLimitOptions, limits: LimitOptions, reading: ReadingOptions
) -> dict[str, Any]:
    units = {"units": reading.units, "unit": parse_pairs("unit", "ROLE=UNIT", reading.unit)}
    if others.vibration_model not in (None, site):
        vibration = _find_vibration_limit(others, limits, reading)
        return units | {"vibration": vibration, "confidence": limits.confidence}
    terms = build_question_options(
        limits, reading, blast=others.blast, distance=others.distance, receptors=others.receptors
    )
    if position := terms.pop("settings"):
        terms["blast"] = (position["blast_x"], position["blast_y"])
    return units | terms


def _require_model_options(max_backbreak: str | None, site_option: str | None) -> None:
    if site_option is not None:
        raise BlastwiseError(
            "inapplicable-option", "--issue and --date need a site, not a model.", field="issue"
        )
    if max_backbreak is None:
        raise BlastwiseError(
            "missing-target", "A model's design needs --max-backbreak.", field="max_backbreak"
        )


def _design_from_models(
    models: dict[str, SiteModel],
    max_backbreak: Any,
    others: OtherLimitOptions,
    limits: LimitOptions,
    reading: ReadingOptions | None,
    options: dict[str, Any],
) -> Designs:
    position = parse_blast_settings((), others.blast)
    if others.vibration_model:
        # The position is for the vibration model, and for another only if it has that input.
        inputs = {role for model in models.values() for role in model.inputs}
        position = {role: value for role, value in position.items() if role in inputs}
    vibration = _find_vibration_limit(others, limits, reading)
    # Unless it is given, the confidence is that of a site's permit.
    confidence = vibration.problem.confidence if vibration else limits.confidence
    return design(
        models["backbreak"],
        max_backbreak,
        **options | {"settings": options["settings"] | position},
        vibration=vibration,
        flyrock=(models.get("flyrock"), others.max_flyrock),
        fragmentation=(models.get("fragmentation"), others.max_fragmentation),
        confidence=0.95 if confidence is None else confidence,
    )


def _bind_question(
    others: OtherLimitOptions, limits: LimitOptions, reading: ReadingOptions | None
) -> Callable[[Holes], Question] | None:
    """Return the function that assesses a drill plan with the vibration model, if there is one."""
    if not (path := others.vibration_model):
        return None
    options = build_question_options(
        limits, reading, distance=others.distance, receptors=others.receptors
    )
    return lambda holes: load_question(path, reading, options | {"holes": holes})


def _find_vibration_limit(
    others: OtherLimitOptions, limits: LimitOptions, reading: ReadingOptions | None
) -> ChargeLimit | None:
    if others.vibration_model:
        options = build_question_options(
            limits,
            reading,
            blast=others.blast,
            distance=others.distance,
            receptors=others.receptors,
        )
        return load_question(others.vibration_model, reading, options).charge_limit()
    if others.distance or others.receptors or limits != LimitOptions(confidence=limits.confidence):
        raise BlastwiseError(
            "missing-vibration-model",
            "A receptor, a --limit and its options are for vibration. Add --vibration-model.",
            field="vibration_model",
        )
    return None
