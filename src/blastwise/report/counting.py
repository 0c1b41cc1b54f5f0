"""The presenters of a counting permit's tally and of its remaining allowance."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from blastwise.limits.counting import ShareOfStatedBlasts, Tally
from blastwise.limits.rule import RunOfBlasts, format_count
from blastwise.report.presenter import Presenter

if TYPE_CHECKING:
    from blastwise.planning.risk import Allowance  # noqa: F401

_TALLY_KEYS = (
    *("blasts", "exceedances", "cannot_compare", "over_cap"),
    *("worst", "allowed", "still_allowed", "verdict"),
)


class TallyPresenter(Presenter[Tally]):
    """Presents a `Tally`."""

    @property
    def headline(self) -> str:
        sentences = [
            *self._describe_counts(),
            *self._describe_verdict(),
            self._describe_remainder(),
        ]
        return f"{self.label}: {' '.join(sentences)}"

    @property
    def label(self) -> str:
        """The counted outcome, with the limit's name unless that is the common limit."""
        subject = self.result.subject
        return " under ".join(filter(None, (subject.outcome.name, subject.name)))

    def to_dict(self) -> dict[str, Any]:
        return {key: getattr(self.result, key) for key in _TALLY_KEYS} | {"words": self.headline}

    def describe_usage(self) -> str:
        """Return a phrase such as ``1 of about 2 permitted this year``; "" if none is used."""
        window, rule = self.result.window, self.result.subject.rule
        if over_cap := self.result.over_cap:
            return f"{format_count(over_cap, 'blast')} over the cap, which none may exceed"
        if window is None:
            return ""
        if isinstance(rule, RunOfBlasts):
            period = f"in {rule.of} consecutive blasts"
        elif rule.year_start:
            period = "this year" if window.is_latest else "in an earlier permit year"
        else:
            period = f"in {format_count(rule.months, 'month')}"
        count, allowance = window.exceedances, window.projected_allowance
        permitted = f"about {allowance}" if allowance > window.earned else allowance
        if count > allowance:
            blasts = format_count(count, "blast")
            return f"{blasts} over the limit, with {permitted} permitted {period}"
        return f"{count} of {permitted} permitted {period}"

    def _describe_counts(self) -> Iterator[str]:
        tally = self.result
        since = f" since {tally.since}" if tally.since else ""
        blasts = format_count(tally.blasts, "blast")
        yield f"{tally.exceedances - tally.uncounted} of {blasts}{since} exceeded the limit."
        if tally.uncounted:
            yield f"So did {format_count(tally.uncounted, 'event')} not counted among the blasts."
        if tally.cannot_compare:
            yield f"{format_count(tally.cannot_compare, 'blast')} could not be compared."

    def _describe_verdict(self) -> Iterator[str]:
        tally, window, rule = self.result, self.result.window, self.result.subject.rule
        if window:
            yield f"The limit must hold for {rule.describe()}."
        if window and window.earned < window.exceedances <= window.projected_allowance:
            rate = (
                "the site’s stated rate" if isinstance(rule, ShareOfStatedBlasts) else "this rate"
            )
            yield (
                f"The blasts so far permit {format_count(window.earned, 'exceedance')}. At {rate} "
                f"the whole period has about {window.projected_blasts:,} blasts and permits "
                f"{window.projected_allowance}, so the records do not show a breach."
            )
        if tally.over_cap:
            yield f"No blast may go over the cap, and {format_count(tally.over_cap, 'blast')} did."
        elif tally.is_cap_undecided:
            yield "An exceedance could not be compared with the cap."
        if tally.is_uncertain:
            yield "Without blast ids or dates, the count is not certain."

    def _describe_remainder(self) -> str:
        tally = self.result
        text = f"Exceedances still allowed: {tally.still_allowed}."
        if not tally.until:
            return text
        blasts = format_count(tally.expected_blasts, "more blast")
        period = "year" if getattr(tally.subject.rule, "year_start", None) else "period"
        return f"{text} That is for the permit {period} ending {tally.until}, with about {blasts}."


class AllowancePresenter(Presenter["Allowance"]):
    """Presents an `Allowance`."""

    @property
    def headline(self) -> str:
        allowance = self.result
        used = f"{format_count(allowance.used, 'exceedance')} so far in the period"
        if allowance.used:
            used += ", counting any blast that could not be compared"
        if allowance.left < 0:
            return f"{used}. That is more than the permit allows, so the charge allows for no more."
        until = f" until {allowance.until:%Y-%m-%d}" if allowance.until else ""
        blasts = format_count(allowance.blasts, "blast")
        return f"{used}. The permit allows {allowance.left} more in about {blasts}{until}."
