"""The presentation methods of results, which delegate to each result's presenter.

Results are data and do not import ``blastwise.report``. The package's root registers the function
that finds their presenters, so that the dependency points from ``report`` to the results.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_presenter_factories: list[Callable[[object], Any]] = []


def register_presenter_factory(factory: Callable[[object], Any]) -> None:
    """Register the function that returns a result's ``blastwise.report.presenter.Presenter``."""
    _presenter_factories.append(factory)


def create_presenter(result: object) -> Any:
    """Return the presenter of ``result``."""
    return _presenter_factories[-1](result)


class Displayable:
    """A result that has a presenter. A dataclass needs ``repr=False`` to keep this ``repr``."""

    @property
    def headline(self) -> str:
        """The result on one line."""
        return create_presenter(self).headline

    def to_dict(self) -> dict[str, Any]:
        """Return the result as plain data, with the keys of the command's JSON output."""
        return create_presenter(self).to_dict()

    def to_frame(self) -> pd.DataFrame:
        """Return the result as a table, with headers for a spreadsheet."""
        return create_presenter(self).to_frame()

    def plot(self) -> Figure:
        """Draw the main figure, and return it as a ``matplotlib.figure.Figure``."""
        return create_presenter(self).draw_figure()

    def __repr__(self) -> str:
        return create_presenter(self).format_repr()

    def _repr_html_(self) -> str:
        return create_presenter(self).render_notebook_view()
