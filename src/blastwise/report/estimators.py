"""The presenters of a fitted scikit-learn estimator and of a swarm's result."""

from typing import TYPE_CHECKING

import numpy as np

from blastwise.report.presenter import Presenter
from blastwise.swarm import SwarmResult

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from blastwise.models.estimator import SerializableRegressor  # noqa: F401


class EstimatorPresenter(Presenter["SerializableRegressor"]):
    """Presents a fitted estimator. Its ``repr`` is scikit-learn's."""

    def draw_figure(self) -> Figure:
        from blastwise.report.figures.estimators import draw_estimator_figure

        return draw_estimator_figure(self.result)


class SwarmResultPresenter(Presenter[SwarmResult]):
    """Presents the result of ``swarm.minimize``."""

    @property
    def headline(self) -> str:
        return f"Lowest score {self.result.fun:.6g}, after {self.result.nfev:,} evaluations"

    def format_repr(self) -> str:
        point = np.array2string(self.result.x, precision=4, threshold=12)
        return f"{self.headline}, at\n{point}"

    def draw_figure(self) -> Figure:
        from blastwise.report.figures.estimators import draw_swarm_figure

        return draw_swarm_figure(self.result)
