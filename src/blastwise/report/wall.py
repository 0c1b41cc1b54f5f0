"""Presents the blast outcomes of a track record, such as backbreak."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from blastwise.formatting import format_amount, format_name_list
from blastwise.letterhead import Letterhead
from blastwise.quantities import BLAST_OUTCOMES, LIMITED_OUTCOMES, format_role_label
from blastwise.report.presenter import (
    REPORT_SUFFIXES,
    TABLE_SUFFIXES,
    Presenter,
    TextBlock,
    TextTable,
)

if TYPE_CHECKING:
    from blastwise.site.design_log import WallReturn
    from blastwise.site.forecast_log import TrackRecord

MAX_PRINTED_OUTCOMES = 12
_TABLE_COLUMNS = ["blast", "date", "outcome", "unit", "median", "upper", "measured", "censoring"]


def build_outcome_text(record: TrackRecord) -> list[TextBlock]:
    """Return a table of the latest measured outcomes and their issued forecasts, if any."""
    return _tabulate_outcomes(record.readings[record.readings["outcome"].isin(BLAST_OUTCOMES)])


def _tabulate_outcomes(outcomes: pd.DataFrame) -> list[TextBlock]:
    rows = [
        [
            row["blast"],
            format_role_label(row["outcome"]),
            *(
                format_amount(row[name], row["unit"]) if row[name] >= 0 else "none issued"
                for name in ("median", "upper")
            ),
            {-1: "<", 1: ">"}.get(row["censoring"], "")
            + format_amount(row["measured"], row["unit"]),
        ]
        for row in outcomes.tail(MAX_PRINTED_OUTCOMES).to_dict("records")
    ]
    return (
        ["", TextTable(["Blast", "Outcome", "Median", "Bound", "Measured"], rows)] if rows else []
    )


class WallReturnPresenter(Presenter["WallReturn"]):
    """Presents a `WallReturn`. It takes the ``review`` option of any check, and has no review."""

    suffixes = REPORT_SUFFIXES + TABLE_SUFFIXES

    def __init__(self, result: WallReturn, review: None = None) -> None:
        super().__init__(result)

    @property
    def headline(self) -> str:
        return "No vibration or airblast was judged: the site has no readings"

    @property
    def letterhead(self) -> Letterhead | None:
        return self.result.letterhead

    def describe_track_record(self) -> list[str]:
        """Return sentences on how often the issued bounds held, and on the unmeasured blasts."""
        record = self.result.track_record
        sentences = [record.statement, *record.notes]
        if record.waiting:
            sentences.append(f"Designed, and not measured yet: {format_name_list(record.waiting)}.")
        return sentences

    def build_text(self) -> list[TextBlock]:
        outcomes = self.result.outcomes
        blocks = [self.headline, *self.describe_track_record(), *_tabulate_outcomes(outcomes)]
        if len(outcomes) > MAX_PRINTED_OUTCOMES:
            blocks.append(f"These are the last {MAX_PRINTED_OUTCOMES} of {len(outcomes):,} rows.")
        return blocks

    def to_dict(self) -> dict[str, Any]:
        result = self.result
        return {
            "site": result.letterhead.site,
            "verdict": result.verdict,
            **{"passes": 0, "exceeds": 0, "cannot_compare": 0, "readings": []},
            "not_judged": [outcome.role for outcome in LIMITED_OUTCOMES],
            "outcomes": _format_dates(result.outcomes).to_dict("records"),
            "forecasts": _format_dates(result.forecasts).to_dict("records"),
            "track_record": result.track_record.to_dict(),
        }

    def to_frame(self) -> pd.DataFrame:
        return _format_dates(self.result.outcomes).filter(_TABLE_COLUMNS)

    def render_report(self) -> str:
        return self.render_template("wall.html")

    def render_notebook_view(self) -> str:
        return f"<p>{self.headline}.</p>{self.to_frame().to_html(index=False, na_rep='')}"


def _format_dates(table: pd.DataFrame) -> pd.DataFrame:
    dates = pd.to_datetime(table["date"]).dt.strftime("%Y-%m-%d").astype(object)
    return table.assign(date=dates.where(dates.notna(), None))
