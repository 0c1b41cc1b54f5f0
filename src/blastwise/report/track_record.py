"""The presenter of a site's issued plans against the blasts that were fired."""

from typing import TYPE_CHECKING

from blastwise.formatting import format_amount, format_name_list
from blastwise.limits.rule import format_count
from blastwise.quantities import BLAST_OUTCOMES, LIMITED_OUTCOMES, get_outcome
from blastwise.report.presenter import Presenter

if TYPE_CHECKING:
    from blastwise.site.forecast_log import TrackRecord  # noqa: F401

_MAX_LISTED_BLASTS = 8


class TrackRecordPresenter(Presenter["TrackRecord"]):
    """Presents a `TrackRecord`."""

    @property
    def headline(self) -> str:
        readings = self.result.readings
        parts = [
            f"{outcome.name}: the issued bound held for {held.sum():,.0f} of "
            f"{format_count(held.count(), 'reading')} ({held.mean():.0%})."
            for outcome in (*LIMITED_OUTCOMES, *map(get_outcome, BLAST_OUTCOMES))
            if (held := readings.loc[readings["outcome"] == outcome.role, "held"]).count()
        ]
        return " ".join(parts) or "No reading has an issued forecast to be set against."

    def describe_issue_times(self) -> str:
        """Return how many forecasts preceded their firing, naming the others; or "" with none."""
        decisions = self.result.decisions
        if decisions.empty:
            return ""
        before_count = decisions["order"].eq("before").sum()
        blasts = format_count(len(decisions), "planned blast")
        sentences = [f"Forecasts issued before the firing: {before_count:,} of {blasts}."]
        for order, label in (
            ("after", "Issued or revised after the firing"),
            ("unknown", "No firing time to compare with"),
        ):
            if names := decisions.loc[decisions["order"] == order, "blast"].tolist():
                sentences.append(f"{label}: {format_name_list(names, _MAX_LISTED_BLASTS)}.")
        return " ".join(sentences)

    def describe_departures(self) -> list[str]:
        """Return a sentence for each blast that was fired against a no-go or over its charge."""
        decisions, sentences = self.result.decisions, []
        for row in decisions[decisions["departure"] != ""].itertuples():
            charge, max_charge = (
                format_amount(round(value, 2), row.unit, exact=True)
                for value in (row.charge, row.max_charge)
            )
            departure = "against a no-go" if row.departure == "no-go" else "over its plan’s charge"
            fired = f"{charge} per delay" if row.charge > 0 else "charge not recorded"
            sentences.append(
                f"Blast {row.blast} was fired {departure} ({fired}; the plan allowed {max_charge})."
                + ("" if row.is_plan_prior else " That plan may have been issued after the firing.")
            )
        return sentences
