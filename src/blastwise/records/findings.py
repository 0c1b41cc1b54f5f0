"""What a source states about each row besides its values: statuses, remarks, faults and limits."""

from dataclasses import dataclass
from typing import Protocol

import pandas as pd

from blastwise.arrays import Flags
from blastwise.quantities import AIRBLAST, LIMITED_OUTCOMES, PPV, Outcome
from blastwise.records.table import Field, Problem, Spans

type LoggedExceedance = tuple[str, tuple[Outcome, ...], Flags]
"""A header, the outcomes that its verdict is about, and a mask of the rows that it calls over."""

_EXCEEDANCE_COLUMNS = {
    "ppv_exceeded": ("PPV exceeded", (PPV,)),
    "airblast_exceeded": ("Airblast exceeded", (AIRBLAST,)),
    "exceeded": ("Exceeded", LIMITED_OUTCOMES),
}


class Findings(Protocol):
    """The per-row findings behind the `Records` members of similar names.

    ``blastwise.io`` computes them from a file's text on first use, because most commands need few
    of them. A site has stored them, and uses `StoredFindings`.
    """

    def get_part_numbers(self) -> pd.Series: ...
    def get_source_row_keys(self) -> pd.Series: ...
    def get_unfired_mask(self) -> pd.Series: ...
    def get_firing_evidence(self) -> pd.Series: ...
    def get_remarks(self) -> pd.Series: ...
    def get_alternative_dates(self) -> pd.Series: ...
    def get_sensor_failures(self, outcome: Outcome) -> pd.Series: ...
    def get_logged_exceedances(self) -> list[LoggedExceedance]: ...
    def get_limits(
        self, outcome: Outcome, excluded_rows: Spans, *, is_explicit: bool
    ) -> pd.Series: ...
    def has_event_numbers(self) -> bool: ...


class ColumnLookup(Protocol):
    """Access to the user's columns by header, which ``blastwise.io`` implements."""

    def match_headers(self, name: str) -> list[str]:
        """Return the headers that a user may mean by ``name``."""

    def parse_column(self, header: str) -> Field | Problem:
        """Return the numbers of a column that has no role, or why they are ambiguous."""


@dataclass(frozen=True, eq=False)
class StoredFindings:
    """Findings that were stored beside each row, so that no text is interpreted again.

    ``metadata`` is indexed by row number, and has these columns:

    - flags: ``unfired``, ``ppv_fault``, ``airblast_fault``, ``firing_stated``, ``firing_doubted``,
      ``ppv_exceeded``, ``airblast_exceeded`` and ``exceeded``;
    - levels in the readings' unit: ``ppv_explicit_limit``, ``ppv_suspected_limit``, and the same
      two for airblast;
    - the texts ``remark`` and ``source_file``, and the number ``source_row``.
    """

    metadata: pd.DataFrame

    def get_part_numbers(self) -> pd.Series:
        return pd.Series(pd.factorize(self.metadata["source_file"])[0], self.metadata.index)

    def get_source_row_keys(self) -> pd.Series:
        # A row with no source row gets a negative one, which no other row shares.
        rows = self.metadata["source_row"].fillna(-self.metadata.index.to_series())
        return rows.groupby([self.get_part_numbers(), rows]).ngroup()

    def get_unfired_mask(self) -> pd.Series:
        return self.metadata["unfired"]

    def get_firing_evidence(self) -> pd.Series:
        return self.metadata["firing_stated"].astype(int) - self.metadata["firing_doubted"]

    def get_remarks(self) -> pd.Series:
        return self.metadata["remark"]

    def get_alternative_dates(self) -> pd.Series:
        return pd.Series(pd.NaT, self.metadata.index, "datetime64[s]")

    def get_sensor_failures(self, outcome: Outcome) -> pd.Series:
        return self.metadata[f"{outcome.role}_fault"]

    def get_logged_exceedances(self) -> list[LoggedExceedance]:
        return [
            (header, outcomes, self.metadata[name].to_numpy())
            for name, (header, outcomes) in _EXCEEDANCE_COLUMNS.items()
            if self.metadata[name].any()
        ]

    def get_limits(self, outcome: Outcome, excluded_rows: Spans, *, is_explicit: bool) -> pd.Series:
        kind = "explicit" if is_explicit else "suspected"
        return self.metadata[f"{outcome.role}_{kind}_limit"]

    def has_event_numbers(self) -> bool:
        return False
