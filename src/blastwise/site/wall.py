"""Designing a blast at a site: from its records, within its limits, and kept as a forecast."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from blastwise.diagnostics import Diagnostic, OptionHint
from blastwise.errors import BlastwiseError
from blastwise.forecasting.columns import fill_units
from blastwise.forecasting.model import SiteModel
from blastwise.forecasting.planned_blast import read_date
from blastwise.identity import normalize_name
from blastwise.io.outline import OutlineLike, read_outline
from blastwise.models.base import BLAST_POSITION
from blastwise.planning.design.bench import (
    BENCH_ROLES,
    DESIGN_VARIABLES,
    PATTERN_UNITS,
    PastBlasts,
    UnitConverter,
    fill_implied_values,
)
from blastwise.planning.design.layout import MAX_DECKS
from blastwise.planning.design.options import Bench
from blastwise.planning.design.result import Designs
from blastwise.planning.design.search import find_designs
from blastwise.planning.design.terms import MIN_ESTABLISHED_BLASTS, DesignTerms
from blastwise.planning.question import Question
from blastwise.quantities import BLAST_OUTCOMES, QUANTITIES
from blastwise.records.drill_plan import Holes
from blastwise.records.outline import Outline
from blastwise.site.coordinates import has_receptors
from blastwise.site.design_log import (
    IssuedDesign,
    describe_unread_cells,
    encode_design,
    list_fired_blasts,
    read_designs,
)
from blastwise.site.forecast_log import issue_forecast
from blastwise.site.planning import build_question
from blastwise.site.revisions import ChangeSet, TableChange, get_present_rows
from blastwise.site.schema import BLASTS_FILE, CANCELLED, PLANNED, Header, get_blast_key
from blastwise.site.snapshot import SiteSnapshot
from blastwise.site.store import SiteTransaction
from blastwise.units import convert_units

MIN_MODEL_BLASTS = 10
"""Fewer held-out blasts cannot show that a fitted model is better than a calibrated formula."""
BENCH_FIELDS = tuple(vars(Bench()))
_LOCATION_TERMS = ("blast", "distance", "receptors")
_LENGTH_ROLES = ("bench_height", "hole_length", "subdrill")
_ISSUED_ROLES = (*BENCH_ROLES, *DESIGN_VARIABLES)


@dataclass(frozen=True)
class DesignRequest:
    """The arguments of ``Site.design``: the search's ``options`` and the question's ``terms``."""

    options: Mapping[str, Any]
    terms: Mapping[str, Any]
    outline: Outline | None
    units: str | None
    unit: Mapping[str, str]
    blast_id: str

    @classmethod
    def parse(
        cls,
        options: Mapping[str, Any],
        keywords: Mapping[str, Any],
        outline: OutlineLike | None,
        free_face: int,
        units: tuple[str | None, Mapping[str, str] | None],
        issue: str | None,
    ) -> Self:
        """Return the request. ``keywords`` are the question's terms and the fields of `Bench`."""
        terms = {name: value for name, value in keywords.items() if value is not None}
        bench_fields = {name: terms.pop(name) for name in BENCH_FIELDS if name in terms}
        return cls(
            {**options, "bench": replace(options["bench"] or Bench(), **bench_fields)},
            terms,
            None if outline is None else read_outline(outline, free_face),
            units[0],
            units[1] or {},
            "" if issue is None else str(issue).strip(),
        )


def design_blast(site: SiteSnapshot, request: DesignRequest) -> Designs:
    """Return the site's options, and the first one's drill plan if there is an outline."""
    issued, _ = read_designs(site)
    blasts, warnings = load_past_blasts(site, issued, request.units, request.unit)
    outline = request.outline and request.outline.convert_unit(
        request.outline.unit or UnitConverter(blasts.units).length_unit
    )
    question = _build_vibration_question(site, request.terms, outline)
    if question is None and site.has_limits:
        text = (
            t"The site's vibration limits are not applied. Add {OptionHint('outline')}, "
            t"{OptionHint('blast', 'X,Y')} or {OptionHint('distance')}, and list its receptors."
        )
        warnings.append(Diagnostic("site-limits-not-applied", text))
    search = _build_design_terms(site, request, blasts, issued, question)
    designs = _find_fewest_decks(search)
    if (
        not designs.feasible
        and designs.model
        and designs.model.evidence.blasts < MIN_ESTABLISHED_BLASTS
    ):
        # A model is confined to its few recorded patterns, and the formula can step beyond them.
        models = {role: model for role, model in search.models.items() if role != "backbreak"}
        with suppress(BlastwiseError):
            trial = _find_fewest_decks(replace(search, models=models))
            designs = trial if trial.feasible else designs
    designs = replace(designs, warnings=[*warnings, *designs.warnings], letterhead=site.letterhead)
    if request.options["bench"].holes_per_delay is None:
        # An outline or decking sets one hole per delay, which the search takes as an override.
        fixed = [
            replace(item, source="assumed")
            if (item.name, item.source) == ("holes_per_delay", "given")
            else item
            for item in designs.fixed
        ]
        designs = replace(designs, fixed=fixed)
    if outline is None:
        return designs

    def build_holes_question(holes: Holes) -> Question:
        return build_question(site, **{**request.terms, "holes": holes})

    return designs.lay_out(outline, build_holes_question if question else None, request.blast_id)


def _build_vibration_question(
    site: SiteSnapshot, terms: Mapping[str, Any], outline: Outline | None
) -> Question | None:
    """Return the question at the blast's position, or None if no limit can be applied there."""
    if outline and "blast" in terms:
        raise BlastwiseError(
            "conflicting-options",
            t"An outline has its own position. Leave out {OptionHint('blast')}.",
            field="blast",
        )
    is_located = any(name in terms for name in _LOCATION_TERMS)
    if outline:
        if "limit" not in terms and not (site.has_limits and (is_located or has_receptors(site))):
            return None
        east, north = outline.corners[:, :2].mean(axis=0)
        position = (f"{east} {outline.unit}", f"{north} {outline.unit}")
        return build_question(site, **{**terms, "blast": position})
    return build_question(site, **terms) if is_located or "limit" in terms else None


def _build_design_terms(
    site: SiteSnapshot,
    request: DesignRequest,
    blasts: PastBlasts,
    issued: Mapping[str, IssuedDesign],
    question: Question | None,
) -> DesignTerms:
    """Return the terms, with each outcome's fitted model where it is the better forecast."""
    options = dict(request.options)
    max_levels = options["max_levels"] = dict(options["max_levels"])
    if issued and max_levels["backbreak"] is None:
        max_levels["backbreak"] = max(issued.values(), key=lambda item: item["revision"])["target"]
    if (
        blasts.table.filter(["backbreak"]).notna().any(axis=None)
        and max_levels["backbreak"] is None
    ):
        raise BlastwiseError(
            "missing-target",
            t"Give the most backbreak that you accept, with {OptionHint('max_backbreak')}.",
            field="max_backbreak",
        )
    if request.outline and options["bench"].holes_per_delay is None:
        options["bench"] = replace(options["bench"], holes_per_delay=1)
    confidence = request.terms.get("confidence", site.settings.permit.confidence)
    vibration = options.pop("vibration") or (question.charge_limit() if question else None)
    search = DesignTerms.from_options(
        **options,
        blasts=blasts,
        vibration=vibration,
        confidence=0.95 if confidence is None else confidence,
    )
    models = _select_models(site, search, request) | {**search.models}
    inputs = {name for model in models.values() for name in model.inputs}
    position = zip(BLAST_POSITION, (question and question.blast.position) or (), strict=False)
    settings = {role: value for role, value in position if role in inputs} | {**search.settings}
    return replace(search, models=models, settings=settings)


def _select_models(
    site: SiteSnapshot, search: DesignTerms, request: DesignRequest
) -> dict[str, SiteModel]:
    counts = search.blasts.table.reindex(columns=list(BLAST_OUTCOMES)).count()
    models = {}
    for role in BLAST_OUTCOMES:
        # A fit takes seconds, so an outcome without a limit keeps its calibrated formula.
        is_limited = search.max_levels[role] is not None
        if is_limited and counts[role] >= MIN_MODEL_BLASTS and role not in search.models:
            # Records that no model can be fitted to still calibrate the formula.
            with suppress(BlastwiseError):
                model = site.models.get_model(role).stating(units=request.units, unit=request.unit)
                if search.is_model_better(role, model):
                    models[role] = model
    return models


def _find_fewest_decks(search: DesignTerms) -> Designs:
    designs = find_designs(search)
    is_over_limit = designs.blocked_by and designs.blocked_by.name == "vibration"
    if is_over_limit and search.bench.decks is None:
        for decks in range(2, MAX_DECKS + 1):
            bench = replace(
                search.bench, decks=decks, holes_per_delay=search.bench.holes_per_delay or 1
            )
            # A short hole has no room for more decks.
            with suppress(BlastwiseError):
                if (decked := find_designs(replace(search, bench=bench))).feasible:
                    return decked
    return designs


def load_past_blasts(
    site: SiteSnapshot,
    issued: Mapping[str, IssuedDesign],
    system: str | None,
    role_units: Mapping[str, str],
) -> tuple[PastBlasts, list[str]]:
    """Return the fired blasts that have a pattern, and a warning of measured ones that have none.

    What the record of an issued blast leaves out is taken from its design.
    """
    table, records = list_fired_blasts(site), site.blasts
    units = {role: records.unit(role) for role in records.columns} if records else {}
    units = fill_units(units, system, role_units)
    if not units.keys() & {*DESIGN_VARIABLES, *BLAST_OUTCOMES}:
        units["backbreak"] = getattr(QUANTITIES["backbreak"], system or site.unit_system)
    if "size_percentile" in table and table["size_percentile"].count():
        is_other = (table["size_percentile"] - table["size_percentile"].mode()[0]).abs() > 0
        table.loc[is_other, ["fragmentation", "size_percentile"]] = np.nan
    is_issued = table["key"].isin(list(issued))
    converter = UnitConverter(units)
    if is_issued.any():
        table = _fill_from_designs(table, issued, converter)
    elif len(table) and (roles := [role for role in _LENGTH_ROLES if role in table]):
        columns = {role: converter.to_si(role, table[role].to_numpy(float)) for role in roles}
        columns = fill_implied_values(columns)
        table = table.assign(**{role: converter.from_si(role, columns[role]) for role in roles})
    is_measured = table.reindex(columns=list(BLAST_OUTCOMES)).notna().any(axis=1)
    blasts = _select_complete_patterns(table)
    warnings: list[str] = [*describe_unread_cells(site)]
    if count := int(is_measured.sum() - is_measured[blasts.index].sum()):
        text = (
            f"{count:,} of the measured blasts lack a burden, spacing, stemming or hole length, "
            f"and calibrate no formula. Complete those rows of the site's {BLASTS_FILE}."
        )
        warnings.append(Diagnostic("blasts-without-pattern", text))
    return PastBlasts(blasts, units, BLASTS_FILE, int(is_issued[blasts.index].sum())), warnings


def _select_complete_patterns(table: pd.DataFrame) -> pd.DataFrame:
    has_pattern = table.filter(regex="^burden").notna().any(axis=1)
    blasts = table[has_pattern]
    # A length that most blasts have is required of all, and a rare column is left out.
    fractions = blasts.filter(list(PATTERN_UNITS)).notna().mean()
    blasts = blasts.drop(columns=fractions.index[~(fractions >= 0.5)])
    blasts = blasts.dropna(subset=blasts.columns.intersection([*DESIGN_VARIABLES, "hole_length"]))
    blasts = blasts.fillna(blasts.filter(BENCH_ROLES).median())
    return blasts.drop(
        columns=[role for role in blasts.filter(list(PATTERN_UNITS)) if blasts[role].hasnans]
    )


def _fill_from_designs(
    table: pd.DataFrame, issued: Mapping[str, IssuedDesign], converter: UnitConverter
) -> pd.DataFrame:
    """Fill in each value that the record neither holds nor implies: the bench's first."""
    patterns: list[dict[str, float]] = [
        issued[key]["pattern"] if key in issued else {} for key in table["key"]
    ]
    designed = pd.DataFrame(patterns, table.index, [*_ISSUED_ROLES, "charge_per_hole"], float)
    roles = [role for role in PATTERN_UNITS if role in designed or role in table]
    roles = [role for role in roles if role != "powder_factor"]
    recorded = table.reindex(columns=roles)
    columns = {role: converter.to_si(role, recorded[role].to_numpy(float)) for role in roles}
    for group in (BENCH_ROLES, DESIGN_VARIABLES):
        columns = fill_implied_values(columns)
        for role in group:
            columns[role] = np.where(np.isnan(columns[role]), designed[role], columns[role])
    # A decked hole's charge does not follow from its lengths.
    charges = np.full(len(table), np.nan)
    if "powder_factor" not in table:
        is_as_designed = np.all(
            [np.isclose(columns[role], designed[role]) for role in _ISSUED_ROLES], 0
        )
        charges = np.where(is_as_designed, designed["charge_per_hole"], np.nan)
    columns = fill_implied_values(columns)
    columns["charge_per_hole"] = np.where(
        np.isnan(columns["charge_per_hole"]), charges, columns["charge_per_hole"]
    )
    return table.assign(**{role: converter.from_si(role, columns[role]) for role in roles})


def issue_design(transaction: SiteTransaction, request: DesignRequest) -> Designs:
    """Commit the first option and its forecasts as one revision, unless there is no option.

    If the blast is located, its vibration and airblast forecasts are issued with it.
    """
    site, blast_id = transaction.snapshot, request.blast_id
    key = _require_unfired(site, blast_id)
    site.models.pending_files = transaction.attachments
    designs = design_blast(site, request)
    if not designs.feasible:
        text = f"Nothing was issued for blast {blast_id}, since there is no option."
        return replace(designs, warnings=[*designs.warnings, Diagnostic("not-issued", text)])
    designs = replace(designs, issued=blast_id)
    name, content = encode_design(transaction, blast_id, _build_fields(designs, request))
    terms: dict[str, Any] = {"holes": designs.holes}
    if designs.holes is None and "charge" in designs.options:
        terms = {"charge": f"{designs.options['charge'].iloc[0]} {designs.units['charge']}"}
    question = _build_vibration_question(site, request.terms, request.outline)
    if question and question.receptors is not None:
        plan = build_question(site, **request.terms, **terms).plan()
        issue_forecast(transaction, plan, blast_id, {name: content})
        return designs
    reinstated = TableChange()
    for row_id, row in get_present_rows(transaction.get_table(BLASTS_FILE)).items():
        if get_blast_key(row) == key and row.get(Header.STATUS) == CANCELLED:
            reinstated.edits[row_id] = (dict(row), {Header.STATUS: PLANNED})
    changes = ChangeSet({BLASTS_FILE: reinstated}, {name: (None, content)})
    transaction.add_revision("issue", changes, [name], f"Blast {blast_id}. {designs.headline}")
    transaction.commit()
    return designs


def _require_unfired(site: SiteSnapshot, blast_id: str) -> str:
    """Return the key of ``blast_id``, or raise if it is empty or its blast has been measured."""
    if not (key := normalize_name(blast_id)):
        raise BlastwiseError(
            "missing-blast-id", "Give the blast's id to issue its design.", field="issue"
        )
    blasts = list_fired_blasts(site)
    is_measured = blasts[blasts["key"] == key].filter(BLAST_OUTCOMES).notna().any(axis=None)
    if is_measured or key in map(get_blast_key, site.linked_rows.readings):
        raise BlastwiseError(
            "blast-already-fired",
            f"Blast {blast_id} has been measured already, so this would be no forecast. Give the "
            "new blast an id of its own.",
            field="issue",
        )
    return key


def _build_fields(designs: Designs, request: DesignRequest) -> dict[str, Any]:
    option, curve = designs.options.iloc[0], designs.size_curves.iloc[0]
    date = request.terms.get("date")
    size_unit = designs.outcomes["fragmentation"].unit or "m"
    target = designs.max_backbreak
    return {
        "date": date and read_date(date).isoformat(),
        "confidence": designs.confidence,
        "target": target and f"{target} {designs.units['backbreak'] or ''}".strip(),
        "pattern": {
            role: designs.pattern[role]
            for role in (*_ISSUED_ROLES, "charge_per_hole")
            if role in designs.pattern
        },
        "forecasts": [
            {"outcome": role, "unit": outcome.unit, "basis": outcome.basis}
            | {name: designs.pattern[f"{role}_{name}"] for name in ("median", "upper")}
            for role, outcome in designs.outcomes.items()
        ],
        "size_percentile": round(100 * designs.formulas.size_fraction, 6),
        "size_curve": {
            "passing": list(curve.index),
            "size": convert_units(curve.to_numpy(), designs.units["x50"] or "m", size_unit),
        },
        "option": option.to_dict(),
        "units": designs.units,
    }
