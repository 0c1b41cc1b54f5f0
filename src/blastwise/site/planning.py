"""Building a site's `Question`, and fitting in advance the models that it needs."""

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from blastwise.diagnostics import Diagnostic, OptionHint
from blastwise.errors import BlastwiseError
from blastwise.forecasting import findings
from blastwise.forecasting.columns import get_grid_unit
from blastwise.forecasting.evidence import SUSPECT_KINDS
from blastwise.forecasting.model import SiteModel
from blastwise.forecasting.planned_blast import Amount
from blastwise.formatting import format_amount, format_name_list, format_probability
from blastwise.identity import normalize_name
from blastwise.io import read_records
from blastwise.limits.resolution import ListedReceptor
from blastwise.models.base import COORDINATES, MONITOR_POSITION
from blastwise.planning.acceptance import ShotRisk, round_charge_down
from blastwise.planning.plan import Plan
from blastwise.planning.problem import PlanningProblem
from blastwise.planning.question import ChargeCeiling, Question, parse_question
from blastwise.progress import Progress
from blastwise.quantities import AIRBLAST, LIMITED_OUTCOMES, PPV, to_records_unit
from blastwise.records import Records
from blastwise.records.blasts import find_blasts
from blastwise.records.table import format_rows
from blastwise.site.coordinates import locate_monitors
from blastwise.site.exceedances import describe_block, find_checkpoints, find_unused_exceedances
from blastwise.site.forecast_log import describe_issued_coverage, read_last_plan
from blastwise.site.permit import ReceptorTable
from blastwise.site.rows import describe_amended_exceedances
from blastwise.site.schema import READINGS_FILE, Header, Row, get_header
from blastwise.site.snapshot import SiteSnapshot
from blastwise.site.store import SiteTransaction
from blastwise.site.tables import StoredTable, rewrite_hints

if TYPE_CHECKING:
    from blastwise.planning.startup import StartupProgramme

_PERMIT_OVERRIDES = ("limit", "airblast_limit", "limit_quantity")


def build_question(site: SiteSnapshot, *, listed: bool = True, **terms: Any) -> Question:
    """Return the question with the site's receptors, limits, models and counted blasts.

    ``terms`` that are not None replace the site's. ``listed=False`` omits its receptors.
    """
    site = site.override_permit(**{name: terms.pop(name, None) for name in _PERMIT_OVERRIDES})
    terms = {name: value for name, value in terms.items() if value is not None}
    records, receptors = _choose_receptors(site, terms, listed)
    terms = _build_default_terms(site, receptors) | terms | {"receptors": records}
    question = parse_question(site.models.get_model(PPV.role), **terms)
    ceilings, notes = _compute_zero_ceilings(site, question, receptors)
    ceilings = _apply_checkpoints(site, question, receptors, ceilings)
    site_notes: list[str] = [*notes, *_describe_omissions(site, question)]
    site_notes += describe_amended_exceedances(site)
    return replace(question, ceilings=ceilings, site_notes=site_notes)


def build_blast_plan(site: SiteSnapshot, terms: dict[str, Any]) -> Plan:
    """Return a blast's plan. A go must hold at every receptor, so a single one is rejected."""
    question = build_question(site, **terms)
    if question.receptors is None and site.receptors:
        raise BlastwiseError(
            "inapplicable-option",
            t"A site's plan is for all its receptors, so it takes no one distance or monitor. "
            t"Give {OptionHint('blast', 'X,Y')} alone, or add that place to the list of receptors.",
            field="distance",
        )
    question = replace(question, site_notes=[*question.site_notes, *describe_issued_coverage(site)])
    plan = replace(question.plan(), last_issued=read_last_plan(site.directory))
    models = question.models.values()
    trial_charge = float(round_charge_down(plan.problem.model.ranges["charge"][0]))
    is_practical = plan.verdict == "go" and plan.max_charge >= trial_charge
    if is_practical or all(model.evidence.blasts for model in models):
        return plan
    if plan.problem.blast.charge is not None or plan.decks is not None:
        trial_charge = plan.charge
    risk = ShotRisk(list(plan.limit.receptor_charges), trial_charge)
    amount = format_amount(trial_charge, question.units["charge"], exact=True)
    chances = f"a limit is {format_probability(risk.compute_probability())}"
    if any(limit.breach_model for limit in plan.limit.receptor_charges):
        chances += f", and a cap {format_probability(risk.compute_cap_probability())}"
    note = Diagnostic(
        "startup-advised",
        f"Without readings the bound must allow for how much sites differ. At {amount} per delay, "
        f"the chance of exceeding {chances}. A start-up programme (the startup command) gives the "
        "risk of your smallest practical charge, where it would be a go, and the steps after it.",
    )
    return replace(plan, limit=replace(plan.limit, notes=[note, *plan.notes]))


def plan_trials(
    site: SiteSnapshot, smallest_charge: Amount, monitor_count: int, terms: dict[str, Any]
) -> StartupProgramme:
    """Return a start-up programme whose steps are the site's own plans after assumed readings."""
    from blastwise.planning.startup import build_startup_programme

    plan = build_question(site, **terms).plan()
    problem = plan.problem
    start = problem.time or pd.Timestamp.now().floor("min")
    interval = pd.Timedelta(days=max(365 // problem.period_blasts, 1))

    def refit_problem(readings: pd.DataFrame) -> PlanningProblem:
        rows = [
            _build_trial_row(problem, group, start + (group["trial"].iloc[0] - 1) * interval)
            for _, group in readings.groupby(["trial", "row"])
        ]
        table = StoredTable.from_rows([*site.tables[READINGS_FILE].rows, *rows])
        assumed = site.replace_contents(site.settings, {**site.tables, READINGS_FILE: table})
        # Models of assumed readings are collected and discarded, so they stay out of the cache.
        assumed.models.pending_files = {}
        next_date = start + readings["trial"].max() * interval
        return build_question(assumed, **terms | {"date": next_date}).problem

    return build_startup_programme(plan, refit_problem, smallest_charge, monitor_count)


def _build_trial_row(problem: PlanningProblem, readings: pd.DataFrame, time: pd.Timestamp) -> Row:
    """Return the stored row of one monitor's assumed readings of one trial."""
    first, receptors = readings.iloc[0], problem.receptors
    index, grid_unit = first["row"], get_grid_unit(problem.units)
    row: Row = {
        Header.BLAST: f"Assumed trial {first['trial']}",
        Header.DATE: time.to_pydatetime(),
        Header.MONITOR: receptors.monitors[index] or receptors.names[index],
        get_header("charge", problem.units["charge"]): float(first["charge"]),
    }
    for role in ("distance", *COORDINATES):
        if role in receptors.columns and pd.notna(value := receptors.columns[role][index]):
            unit = problem.units["distance"] if role == "distance" else grid_unit
            row[get_header(role, unit)] = float(value)
    ppv_name = f"ppv_{problem.model.quantity}" if problem.model.quantity else PPV.role
    for role, level, unit in readings[["outcome", "level", "unit"]].to_numpy():
        row[get_header(ppv_name if role == PPV.role else role, unit)] = level
    return row


def refit_models(
    transaction: SiteTransaction, progress: Progress, describe_timing: bool = False
) -> list[Diagnostic]:
    """Fit every model that the next plan needs, attach the files, and return notes on the fits.

    A failed fit becomes a note, because the readings must still be stored and reported.
    """
    site = transaction.snapshot
    site.models.pending_files = transaction.attachments
    outcomes = [outcome for outcome in LIMITED_OUTCOMES if site.has_readings(outcome)]
    notes = []
    for outcome in outcomes:
        try:
            model = site.models.get_model(outcome.role, progress)
            notes += _describe_drill_plans(site, model, describe_timing)
            notes += _describe_suspects(model)
            model.require_trend()
        except BlastwiseError as error:
            text = t"No charge can be planned for {outcome.name}. {error.diagnostic}"
            notes.append(Diagnostic("unusable-model", text))
    for omitted_rows in find_checkpoints(site):
        checkpoint = site.drop_readings(omitted_rows)
        for outcome in outcomes:
            with suppress(BlastwiseError):
                checkpoint.models.get_model(outcome.role, progress)
    return notes


def _build_default_terms(site: SiteSnapshot, receptors: list[ListedReceptor]) -> dict[str, Any]:
    receptor_limits = {
        outcome: [site.limits.get_limits(outcome, receptor) for receptor in receptors]
        for outcome in LIMITED_OUTCOMES
    }
    limit, airblast_limit = site.permit.configured_limits
    terms = site.settings.permit.model_dump(
        include={"limit_quantity", "frequency", "confidence", "blasts"}
    )
    if any(receptor_limits[AIRBLAST]) or (site.permit.common and site.permit.common.airblast):
        terms["airblast_model"] = site.models.get_model(AIRBLAST.role)
    return terms | {
        "limit": limit,
        "airblast_limit": airblast_limit,
        "own_limits": receptor_limits if receptors else None,
        "letterhead": site.letterhead,
        "past_holes": lambda: site.holes,
        "fired": site.compliance.counted_blasts if site.compliance else {},
    }


def _choose_receptors(
    site: SiteSnapshot, terms: dict[str, Any], listed: bool
) -> tuple[Records | None, list[ListedReceptor]]:
    """Return the receptor table (None for one location), and the receptors whose limits apply."""
    inputs = {key.strip().lower(): value for key, value in terms.get("settings", {}).items()}
    is_single = "distance" in terms or inputs.keys() & {"distance", "monitor", "monitor_x"}
    source = terms.get("receptors")
    if source is None and listed and not is_single:
        if site.receptors:
            return site.receptors.records, list(site.limits.receptors)
        source = _list_monitor_positions(site)
    if source is not None:
        records = source if isinstance(source, Records) else read_records(source)
        return records, site.permit.list_receptors(ReceptorTable.from_records(records))
    name = str(inputs.get("monitor") or "")
    return None, [ListedReceptor(name, name, {})] if name else []


def _list_monitor_positions(site: SiteSnapshot) -> pd.DataFrame:
    """Return the monitors' positions, which are the receptors of a site without a list."""
    rows = sorted((name, *position) for name, position in locate_monitors(site).items())
    if not rows:
        raise BlastwiseError(
            "no-receptors",
            "The site has no receptors. Put a list of them in its folder, and name that file "
            "after `receptors` in its settings.",
            field="receptors",
        )
    return pd.DataFrame(rows, columns=["monitor", *MONITOR_POSITION])


def _compute_zero_ceilings(
    site: SiteSnapshot, question: Question, receptors: list[ListedReceptor]
) -> tuple[list[ChargeCeiling | None], list[Diagnostic]]:
    """Return a zero ceiling for each receptor that an exceedance blocks, or else a note on it."""
    unused = find_unused_exceedances(site)
    if receptors:
        return [
            _build_zero_ceiling(unused.get_blocking_rows(entry.monitor)) for entry in receptors
        ], []
    if not unused.rows:
        return [], []
    # At a site without a list, a bare distance represents every monitor.
    if question.receptor.distance is not None and not site.receptors:
        return [_build_zero_ceiling(unused.rows)], []
    return [], [describe_block(unused.rows)]


def _build_zero_ceiling(rows: list[int]) -> ChargeCeiling | None:
    return ChargeCeiling(0.0, describe_block(rows), is_block=True) if rows else None


def _apply_checkpoints(
    site: SiteSnapshot,
    question: Question,
    receptors: list[ListedReceptor],
    ceilings: list[ChargeCeiling | None],
) -> list[ChargeCeiling | None]:
    """Return ``ceilings``, lowered to the charge that each receptor's checkpoints allow.

    A checkpoint is the site's state before one of a monitor's latest consecutive exceedances.
    """
    ceilings = list(ceilings)
    keys = [normalize_name(receptor.monitor) for receptor in receptors]
    for omitted_rows, monitors in find_checkpoints(site).items():
        indices = [index for index, key in enumerate(keys) if key in monitors]
        if not indices:
            continue
        try:
            charges = _compute_earlier_charges(site.drop_readings(omitted_rows), question)
        except BlastwiseError:
            # A checkpoint that gives no charge, or a question without a blast, sets no ceiling.
            continue
        for index in indices:
            name, ceiling = receptors[index].name, ceilings[index]
            if name in charges and (ceiling is None or charges[name] < ceiling.charge):
                text = f"{name} exceeded its limit, so its charge does not rise until it passes."
                ceilings[index] = ChargeCeiling(charges[name], Diagnostic("charge-ceiling", text))
    return ceilings


def _compute_earlier_charges(earlier: SiteSnapshot, question: Question) -> dict[str, float]:
    """Return the charge that each receptor allowed in an earlier state of the site."""
    unit = question.units["charge"]
    earlier_question = replace(
        question,
        model=earlier.models.get_model(PPV.role),
        airblast_model=question.airblast_model and earlier.models.get_model(AIRBLAST.role),
        fired=earlier.compliance.counted_blasts if earlier.compliance else {},
    )
    plan = earlier_question.plan()
    charges = plan.receptors.groupby("receptor")["max_charge"].min().to_dict()
    charges[plan.governed_by] = plan.max_charge
    return {
        name: float(to_records_unit(charge, earlier_question.units["charge"], "charge", unit))
        for name, charge in charges.items()
    }


def _describe_omissions(site: SiteSnapshot, question: Question) -> list[Diagnostic]:
    """Return notes on the readings that a model rejects, and on monitors without a position."""
    notes = []
    for outcome, model in question.models.items():
        if site.readings and site.has_readings(outcome):
            excluded = set(site.readings.table.index[~site.readings.active])
            if unused := [entry for entry in model.evidence.set_aside if entry.row not in excluded]:
                first = unused[0]
                column = f", column {first.column!r}" if first.column else ""
                text = (
                    f"The {outcome.name} model does not use {len(unused):,} of the readings. "
                    f"The first is row {first.row}{column}: {rewrite_hints(first.reason)}."
                )
                notes.append(Diagnostic("unused-readings", text))
            notes += _describe_suspects(model)
    names = site.monitors.loc[site.monitors.isna().any(axis=1), "monitor"].tolist()
    if names and question.receptors is not None and not site.receptors:
        text = (
            f"These monitors have no position, and are not planned for: {format_name_list(names)}."
        )
        notes.append(Diagnostic("monitors-without-position", text))
    return notes


def _describe_suspects(model: SiteModel) -> list[Diagnostic]:
    """Return a note for each column in which the fit suspects errors."""
    rows: dict[tuple[str, str], list[int]] = {}
    for suspect in model.evidence.suspects:
        rows.setdefault((suspect.column, suspect.kind), []).append(suspect.row)
    return [
        Diagnostic(
            "suspect-site-value",
            f"In {format_rows(numbers)} of the site's {READINGS_FILE}, {column!r} is suspect: "
            f"{SUSPECT_KINDS[kind]}. It counts only where it lowers the charge. Correct it, or "
            f"write “yes” under {Header.CONFIRMED}.",
        )
        for (column, kind), numbers in rows.items()
    ]


def _describe_drill_plans(
    site: SiteSnapshot, model: SiteModel, describe_timing: bool
) -> list[Diagnostic]:
    notes = [Diagnostic("unused-drill-plan", text) for text in model.evidence.about_plans]
    if model.timing and site.holes and site.readings:
        monitored = set(find_blasts(site.readings).names.map(normalize_name))
        if names := [name for name in site.holes.blasts if normalize_name(name) not in monitored]:
            text = f"No reading names the blast of these drill plans: {format_name_list(names)}."
            notes.append(Diagnostic("drill-plan-without-reading", text))
        if describe_timing:
            notes.append(Diagnostic("timing-finding", findings.describe_timing(model.timing)))
    return notes
