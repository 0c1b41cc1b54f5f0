"""`Site`, the public interface to a directory of receptors, permits, records and forecasts."""

import datetime
from collections.abc import Mapping, Sequence
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from blastwise.files import PathLike
from blastwise.forecasting.model import SiteModel
from blastwise.forecasting.planned_blast import Amount, PlannedBlast, Position
from blastwise.io import read_records
from blastwise.keywords import forward_keywords
from blastwise.limits.period import Day
from blastwise.planning.plan import Plan
from blastwise.planning.question import Question, parse_question
from blastwise.progress import Progress, ignore_progress
from blastwise.site import SETTINGS_FILE
from blastwise.site.forecast_log import (
    FORECASTS_DIRECTORY,
    TrackRecord,
    add_track_record_check,
    compute_track_record,
    issue_forecast,
)
from blastwise.site.journal import recover_if_interrupted
from blastwise.site.planning import build_blast_plan, build_question, plan_trials
from blastwise.site.revisions import Revision
from blastwise.site.schema import RECORDS_DIRECTORY, TABLE_FILES
from blastwise.site.settings import Settings, read_settings
from blastwise.site.snapshot import SiteSnapshot
from blastwise.site.store import REVISIONS_DIRECTORY, SiteStore

if TYPE_CHECKING:
    from blastwise.io.holes import HolesLike
    from blastwise.io.outline import OutlineLike
    from blastwise.planning.charge import ChargeLimit
    from blastwise.planning.design import Bench, Designs, Floors, Prices, Rock, Trim
    from blastwise.planning.retiming.intervals import SpanLike
    from blastwise.planning.retiming.search import Retiming
    from blastwise.planning.startup import StartupProgramme
    from blastwise.site.archive import AddedFile
    from blastwise.site.batch import Source
    from blastwise.site.complaint import Estimate
    from blastwise.site.design_log import WallReturn
    from blastwise.site.editing import EditResult
    from blastwise.site.ingest import IngestResult
    from blastwise.site.returns import Return
    from blastwise.waveforms.waveform import Waveform

_INTERNAL_READING_OPTIONS = ("overrule_units", "data_only")
_SINGLE_FILE_OPTIONS = ("exclude_rows", "keep_rows", "blast_log")
_SITE_KEYWORDS = (
    *("own_limits", "ceilings", "fired", "site_notes", "letterhead", "past_holes", "receptor"),
)
_forward_question_keywords = forward_keywords(parse_question, Question, exclude=_SITE_KEYWORDS)


class Site:
    """A site's directory. Every method reads the files anew, so it sees any edits to them.

    Parameters
    ----------
    folder
        A directory that ``Site.create`` made.

    Examples
    --------
    >>> import tempfile
    >>> directory = tempfile.TemporaryDirectory()
    >>> houses = pd.DataFrame({"Name": ["Farm"], "Easting (m)": [600], "Northing (m)": [0]})
    >>> site = Site.create(Path(directory.name, "quarry"), receptors=houses, limit="5mm/s")
    >>> site.plan(blast=(0, 0), charge="20kg", issue="B1").verdict
    'go'
    >>> week = {"Blast": "B1", "Monitor": ["Farm"], "Charge (kg)": 20, "Distance (m)": 600}
    >>> site.add(pd.DataFrame(week | {"PPV (mm/s)": 0.6}))
    <Readings: 1 added. Verdict: passes>
    >>> site.track_record().share_held, site.check().verdict
    (1.0, 'passes')
    >>> directory.cleanup()
    """

    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder)
        self._store = SiteStore(self.folder)
        recover_if_interrupted(self.folder)
        read_settings(self.folder)

    def __repr__(self) -> str:
        return f"<Site {self.load_snapshot().letterhead.site!r} in {self.folder}>"

    @classmethod
    @forward_keywords(read_records, exclude=(*_INTERNAL_READING_OPTIONS, *_SINGLE_FILE_OPTIONS))
    def create(
        cls,
        folder: PathLike,
        *,
        receptors: PathLike | pd.DataFrame | None = None,
        limit: PathLike | float | None = None,
        name: str = "",
        client: str = "",
        author: str = "",
        revision: str = "",
        permit_reference: str = "",
        logo: PathLike | None = None,
        time_zone: str | None = None,
        law: Sequence[float] | str | None = None,
        from_site: PathLike | None = None,
        groups: Mapping[str, PathLike | float] | None = None,
        airblast_limit: PathLike | float | None = None,
        limit_quantity: str | None = None,
        year_start: str | None = None,
        rolling_months: int | None = None,
        count_below_trigger: bool | None = None,
        blasts: int | None = None,
        frequency: float | None = None,
        confidence: float | None = None,
        **options: Any,
    ) -> Site:
        """Create a site without records. Options of ``read_records`` become its defaults.

        Parameters
        ----------
        folder
            A folder that does not exist yet, or is empty.
        receptors
            A list: names, coordinates or distances, and any own limits, groups and monitors.
        limit, airblast_limit
            A value such as ``"5mm/s"``, a rule's name or a permit file.
        name, client, author, revision, permit_reference, logo
            The letterhead of the reports. ``logo`` is a PNG, JPEG or SVG file, which is copied.
        time_zone
            Such as ``"Australia/Sydney"``. Times that state a UTC offset are converted to it.
        law
            Your own ``(K, slope)`` for PPV, to start from in place of the published law.
        from_site
            The folder of a site in similar rock, whose laws of PPV and airblast are copied with a
            wider uncertainty, to start from. ``law`` takes precedence for PPV.
        groups
            The limit of each group of receptors.
        limit_quantity
            ``"vector"`` or ``"component"``, if the limit does not specify it.
        year_start, rolling_months
            The permit's period: a fixed year from a day such as ``"07-01"``, or a rolling one.
        count_below_trigger
            Whether blasts that triggered no monitor are counted.
        blasts
            The number of blasts in the permit's period.
        frequency
            The expected frequency, in Hz.
        confidence
            The probability that a blast stays under its bound; 0.95 by default.

        Returns
        -------
        Site
        """
        from blastwise.site.configuration import create_site

        name = name or Path(folder).resolve().name
        general = {"name": name, "client": client, "author": author, "time_zone": time_zone}
        general |= {"revision": revision, "permit_reference": permit_reference}
        permit = {
            "limit": limit,
            "airblast_limit": airblast_limit,
            "limit_quantity": limit_quantity,
            "year_start": year_start,
            "rolling_months": rolling_months,
            "count_below_trigger": count_below_trigger,
            "blasts": blasts,
            "frequency": frequency,
            "confidence": confidence,
        }
        options = permit | options
        names = general | {"logo": logo}
        create_site(Path(folder), names, receptors, law, groups or {}, options, from_site)
        return cls(folder)

    @property
    def settings(self) -> Settings:
        """The content of ``site.toml``."""
        return read_settings(self.folder)

    def load_snapshot(self) -> SiteSnapshot:
        """Load the typed tables, limits and models as they are now."""
        return self._store.load_snapshot()

    def list_files(self) -> list[Path]:
        """Return the site's data files. Reports in its directory are not included."""
        settings = self.settings
        names = (SETTINGS_FILE, *TABLE_FILES, settings.receptors, settings.reading.monitors)
        directories = (RECORDS_DIRECTORY, FORECASTS_DIRECTORY, REVISIONS_DIRECTORY)
        stored = (path for name in directories for path in (self.folder / name).rglob("*.*"))
        return [*(self.folder / name for name in (*names, settings.logo) if name), *stored]

    def model(self, target: str = "ppv") -> SiteModel:
        """Return the current model of ``"ppv"``, ``"airblast"`` or another recorded outcome.

        Until there are readings, that of PPV or airblast is a published law. Its checklist
        includes how often the site's issued bounds held.
        """
        site = self.load_snapshot()
        return add_track_record_check(site, site.models.get_model(target))

    @forward_keywords(read_records, exclude=_INTERNAL_READING_OPTIONS)
    def add(
        self,
        source: Source,
        *,
        holes: HolesLike | None = None,
        accept: bool = False,
        keep_old: bool = False,
        dry_run: bool = False,
        remember: bool = False,
        progress: Progress = ignore_progress,
        **options: Any,
    ) -> IngestResult:
        """Add readings or a blast log, check them, and refit. An error changes nothing.

        Options of ``read_records`` override the site's defaults.

        Parameters
        ----------
        source
            Files, a folder or a DataFrame: this week's rows, seismograph exports, or the same
            growing workbook again. Each file is kept as it was given.
        holes
            The drill plans of those blasts, from which the site learns how timing acts.
        accept
            Accept the corrected and removed readings that an earlier error listed.
        keep_old
            Keep every reading that the site has, and take any that differs for a new one.
        dry_run
            Return the counts, the changes and the verdict, and write nothing.
        remember
            Store the reading options in the settings, for later files that have the same headers.
        progress
            Called with the stage, the steps finished and the steps in all.

        Returns
        -------
        IngestResult
            The counts, the verdict on the new readings, and their issued forecasts.
        """
        from blastwise.site.ingest import ingest_source

        with self._store.open_transaction(read_only=dry_run) as transaction:
            return ingest_source(
                transaction,
                source,
                holes=holes,
                options=options,
                accept=accept,
                keep_old=keep_old,
                dry_run=dry_run,
                remember=remember,
                progress=progress,
            )

    @_forward_question_keywords
    def question(self, *, listed: bool = True, **terms: Any) -> Question:
        """Return the site's `Question`, for a charge limit, a table, a map or a design.

        Options of ``charge_limit`` override the site's settings.

        Parameters
        ----------
        listed
            False to omit the site's receptors.
        """
        return build_question(self.load_snapshot(), listed=listed, **terms)

    @_forward_question_keywords
    def plan(
        self,
        blast: Position | PlannedBlast | None = None,
        charge: Amount | None = None,
        date: datetime.date | str | None = None,
        issue: str | None = None,
        **terms: Any,
    ) -> Plan:
        """Return whether a blast is a go, given the exceedances in the permit's period.

        Options of ``charge_limit`` override the site's settings.

        Parameters
        ----------
        blast
            Its easting and northing on the mine's grid, or a `PlannedBlast`. Where the receptors
            are listed in degrees, its latitude and longitude will do.
        charge
            Its charge per delay, in the records' unit or with its own. By default, the largest.
        date
            The day of firing, with its time if the permit's limits change through the day.
        issue
            The blast's id. The forecast is then kept, with its inputs and models. Issuing it
            again before the blast has readings revises it, and the earlier one stays on file.

        Returns
        -------
        Plan
        """
        terms |= {"blast": blast, "charge": charge, "date": date}
        if issue is None:
            return build_blast_plan(self.load_snapshot(), terms)
        with self._store.open_transaction() as transaction:
            transaction.snapshot.models.pending_files = transaction.attachments
            return issue_forecast(
                transaction, build_blast_plan(transaction.snapshot, terms), str(issue)
            )

    @forward_keywords(
        parse_question, Question, exclude=(*_SITE_KEYWORDS, "charge", "holes", "blast_id")
    )
    def design(
        self,
        max_backbreak: Amount | None = None,
        *,
        outline: OutlineLike | None = None,
        free_face: int = 1,
        issue: str | None = None,
        bench: Bench | None = None,
        floors: Floors | None = None,
        prices: Prices | None = None,
        rock: Rock | None = None,
        trim: Trim | None = None,
        settings: Mapping[str, Any] | None = None,
        max_flyrock: Amount | None = None,
        max_fragmentation: Amount | None = None,
        models: Mapping[str, SiteModel] | None = None,
        vibration: ChargeLimit | None = None,
        units: str | None = None,
        unit: Mapping[str, str] | None = None,
        **terms: Any,
    ) -> Designs:
        """Design a blast, from the published formulas and whatever the site has recorded.

        The records calibrate each formula, and a fitted model replaces it where held-out blasts
        show that it is better. Options of ``charge_limit`` override the site's settings, and a
        field of `Bench` may be given as a keyword.

        Parameters
        ----------
        max_backbreak
            The maximum of the backbreak bound. By default, that of the latest issued design.
        outline, free_face
            The blast's corners, as a table or a DXF polyline; and the number of the edge that is
            its free face. The result's ``holes`` are then the first option's drill plan.
        issue
            The blast's id. The first option and all its forecasts are then kept.
        bench, floors, prices, rock, trim, settings
            As for ``blastwise.design``. With no recorded pattern, ``bench`` needs the height and
            the hole diameter.
        max_flyrock, max_fragmentation
            The maximum of that outcome's bound, or of its published value if it has no records.
        models, vibration
            Models by outcome, and a result of ``charge_limit``, in place of the site's own.
        units, unit
            ``"metric"`` or ``"us"``, and units by role, where the records state none.

        Returns
        -------
        Designs
        """
        from blastwise.site.wall import BENCH_FIELDS, DesignRequest, design_blast, issue_design

        if unknown := terms.keys() - {*signature(Site.design).parameters, *BENCH_FIELDS}:
            raise TypeError(f"Site.design() got an unexpected keyword argument {min(unknown)!r}")
        groups = {"bench": bench, "floors": floors, "prices": prices, "rock": rock, "trim": trim}
        levels = {"flyrock": max_flyrock, "fragmentation": max_fragmentation}
        options = {
            **groups,
            "settings": settings,
            "models": models,
            "vibration": vibration,
            "max_levels": {"backbreak": max_backbreak, **levels},
        }
        request = DesignRequest.parse(options, terms, outline, free_face, (units, unit), issue)
        if issue is None:
            return design_blast(self.load_snapshot(), request)
        with self._store.open_transaction() as transaction:
            return issue_design(transaction, request)

    @_forward_question_keywords
    def plan_startup(
        self, smallest_charge: Amount, *, monitor_count: int = 4, **terms: Any
    ) -> StartupProgramme:
        """Return a series of trial blasts, with each one's risk and where to put the monitors.

        Options of ``charge_limit`` override the site's settings. ``charge`` ends the series.

        Parameters
        ----------
        smallest_charge
            The smallest practical charge per delay, in the records' unit or with its own.
        monitor_count
            The number of monitors that are available.

        Returns
        -------
        StartupProgramme
        """
        return plan_trials(self.load_snapshot(), smallest_charge, monitor_count, terms)

    @_forward_question_keywords
    def retime(
        self,
        holes: HolesLike,
        *,
        hole_interval: SpanLike | None = None,
        row_interval: SpanLike | None = None,
        signature: Waveform | PathLike | None = None,
        random_state: int = 0,
        progress: Progress = ignore_progress,
        **terms: Any,
    ) -> Retiming:
        """Search for firing times that lower the PPV at the receptors, in the same order.

        Options of ``charge_limit`` override the site's settings.

        Parameters
        ----------
        holes
            The drill plan: a file, a DataFrame or what ``read_holes`` gives.
        hole_interval, row_interval, signature, random_state, progress
            As for ``Question.retime``.

        Returns
        -------
        Retiming
        """
        return self.question(holes=holes, **terms).retime(
            hole_interval=hole_interval,
            row_interval=row_interval,
            signature=signature,
            random_state=random_state,
            progress=progress,
        )

    def check(
        self,
        start: Day = None,
        end: Day = None,
        *,
        limit: PathLike | float | None = None,
        limit_quantity: str | None = None,
    ) -> Return | WallReturn:
        """Check a period's readings, and return its regulatory return.

        Parameters
        ----------
        start, end
            Its first and last day, as dates or as ``"2025-03-31"``. By default, all the records.
        limit, limit_quantity
            Another common limit, and what it is on, in place of the site's.

        Returns
        -------
        Return or WallReturn
            The verdict, every blast, each receptor's summary and the permit's count so far. A site
            without vibration readings gives its wall's track record, and never a pass.
        """
        from blastwise.site.design_log import build_wall_return
        from blastwise.site.returns import build_return

        site = self.load_snapshot().override_permit(limit=limit, limit_quantity=limit_quantity)
        return build_wall_return(site, start, end) or build_return(site, start, end)

    def estimate(
        self,
        blast_id: str | None = None,
        date: datetime.date | str | None = None,
        *,
        at: str | Position,
        confidence: float = 0.9,
    ) -> Estimate:
        """Estimate what a recorded blast did at a house, to answer a complaint.

        Parameters
        ----------
        blast_id, date
            The blast's id, or its day, or both.
        at
            A receptor's or a monitor's name, or an easting and a northing.
        confidence
            The chance that the true value lies in the range.

        Returns
        -------
        Estimate
        """
        from blastwise.site.complaint import estimate_blast

        return estimate_blast(self.load_snapshot(), blast_id, date, at, confidence)

    def track_record(self) -> TrackRecord:
        """Return every issued forecast, compared with its later readings and blast outcomes."""
        from blastwise.site.design_log import add_wall_forecasts

        site = self.load_snapshot()
        return add_wall_forecasts(compute_track_record(site), site)

    def list_revisions(self) -> list[Revision]:
        """Return every change to the site, oldest first. Manual edits are included."""
        with self._store.open_transaction(read_only=True) as transaction:
            return transaction.revisions

    def undo(
        self, revision: int | str | None = None, *, progress: Progress = ignore_progress
    ) -> Revision:
        """Revert one change, as a new revision. Later changes are kept.

        Parameters
        ----------
        revision
            Its id. By default, the latest change that is active, so that successive calls step
            back. The id of an undo restores what it reverted.
        progress
            Called with the stage, the steps finished and the steps in all.

        Returns
        -------
        Revision
            The new revision.
        """
        from blastwise.site.history import undo_revision

        with self._store.open_transaction() as transaction:
            return undo_revision(transaction, revision, progress)

    def cancel(self, blast_id: str, *, progress: Progress = ignore_progress) -> Revision:
        """Mark an issued or logged blast as not fired.

        It then needs no reading and adds nothing to the permit's allowance. A blast that triggered
        a monitor cannot be cancelled.

        Returns
        -------
        Revision
            The new revision.
        """
        from blastwise.site.history import cancel_blast

        with self._store.open_transaction() as transaction:
            return cancel_blast(transaction, str(blast_id), progress)

    def resolve_exceedance(self, row: int) -> Revision:
        """Stop the exceedance in ``row`` of ``readings.csv`` from blocking a go.

        Use it if the cause is known and will not recur. The row stays an exceedance in returns.

        Returns
        -------
        Revision
            The new revision.
        """
        from blastwise.site.history import resolve_exceedance

        with self._store.open_transaction() as transaction:
            return resolve_exceedance(transaction, row)

    def explain_exceedance(self, row: int, *, cause: str = "", action: str = "") -> Revision:
        """Record the cause of the exceedance in ``row`` of ``readings.csv``, and the action taken.

        A return lists both. One that is not given stays as it was.

        Returns
        -------
        Revision
            The new revision.
        """
        from blastwise.site.returns import explain_exceedance

        with self._store.open_transaction() as transaction:
            return explain_exceedance(transaction, row, cause, action)

    def list_rows(self, table: str = "readings") -> pd.DataFrame:
        """Return the ``"readings"`` or the ``"blasts"`` by row number, each with its verdict."""
        from blastwise.site.rows import build_row_frame, check_all_readings

        site = self.load_snapshot()
        return build_row_frame(site, table, check_all_readings(site))

    def edit_row(
        self,
        row: int,
        cells: Mapping[str, object],
        *,
        table: str = "readings",
        reason: str = "",
        accept: bool = False,
        version: str | None = None,
        progress: Progress = ignore_progress,
    ) -> EditResult:
        """Correct a reading or a blast as a new revision, and refit. An error changes nothing.

        Parameters
        ----------
        row, table
            The row's number in ``list_rows(table)``.
        cells
            The new values by header or role: numbers, or text such as ``"1000 ft"``. None empties.
        reason, accept
            Both are required to change an exceedance. Plans and returns then report the original.
        version
            From ``blastwise.site.rows.get_row``. The edit is refused if the row has changed since.
        progress
            Called with the stage, the steps finished and the steps in all.

        Returns
        -------
        EditResult
            The ``revision``, and ``notes`` on new exceedances and suspect values.
        """
        from blastwise.site.editing import EditRequest, edit_cells

        request = EditRequest(table, row, reason, accept, version)
        with self._store.open_transaction() as transaction:
            return edit_cells(transaction, request, cells, progress)

    def exclude_row(
        self,
        row: int,
        reason: str,
        *,
        table: str = "readings",
        accept: bool = False,
        version: str | None = None,
        progress: Progress = ignore_progress,
    ) -> EditResult:
        """Leave a row out of every verdict and fit. The arguments are those of ``edit_row``."""
        from blastwise.site.editing import EditRequest, set_exclusion

        request = EditRequest(table, row, reason, accept, version)
        with self._store.open_transaction() as transaction:
            return set_exclusion(transaction, request, True, progress)

    def include_row(
        self,
        row: int,
        reason: str = "",
        *,
        table: str = "readings",
        accept: bool = False,
        version: str | None = None,
        progress: Progress = ignore_progress,
    ) -> EditResult:
        """Use an excluded row again. The arguments are those of ``edit_row``."""
        from blastwise.site.editing import EditRequest, set_exclusion

        request = EditRequest(table, row, reason, accept, version)
        with self._store.open_transaction() as transaction:
            return set_exclusion(transaction, request, False, progress)

    def list_added_files(self) -> list[AddedFile]:
        """Return each file that was added, with its revision and its number of rows."""
        from blastwise.site.archive import list_added_files

        with self._store.open_transaction(read_only=True) as transaction:
            return list_added_files(transaction)

    def remove_file(self, path: str, *, progress: Progress = ignore_progress) -> Revision:
        """Take out an added file, by its name or its ``path``, and those added together with it.

        Its copy stays in the site, and the returned revision can be undone.
        """
        from blastwise.site.history import remove_file

        with self._store.open_transaction() as transaction:
            return remove_file(transaction, path, progress)

    def update_settings(
        self, updates: Mapping[str, Any], permits: Mapping[str, bytes | None] | None = None
    ) -> None:
        """Validate a change to the settings, receptors or permits, and commit it.

        Parameters
        ----------
        updates
            The keys of ``site.toml`` to replace. Under ``permit``, the keys not given stay.
            ``receptors`` may be a DataFrame, which becomes the site's list.
        permits
            The content of permit files, by name. None deletes one.

        Examples
        --------
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     site = Site.create(Path(directory, "quarry"), limit="5mm/s", blasts=40)
        ...     site.update_settings({"permit": {"limit": "4mm/s"}})
        ...     site.settings.permit.limit, site.settings.permit.blasts
        ('4mm/s', 40)
        """
        from blastwise.site.configuration import update_settings

        with self._store.open_transaction() as transaction:
            update_settings(transaction, updates, permits or {})
