"""Forecasts and decisions from a site's own blast records.

Names are imported on first use, so that a command loads only the libraries it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from blastwise.display import register_presenter_factory as _register_presenter_factory
from blastwise.version import __version__

if TYPE_CHECKING:
    from blastwise import swarm
    from blastwise.errors import BlastwiseError
    from blastwise.forecasting.fitting import fit
    from blastwise.forecasting.model import SiteModel
    from blastwise.forecasting.planned_blast import PlannedBlast, Receptor
    from blastwise.io import read_records, write_table
    from blastwise.io.holes import read_holes
    from blastwise.io.waveform import read_waveform
    from blastwise.limits.compliance import check
    from blastwise.limits.load import load_limit
    from blastwise.models.baselines import EmpiricalLaw, LinearBaseline
    from blastwise.models.elm.estimators import ELMRegressor, SwarmELMRegressor
    from blastwise.models.gaussian_process import GaussianProcess
    from blastwise.models.svr.estimators import KernelSVR, SVRSearchCV
    from blastwise.planning.design import Bench, Floors, Prices, Rock, Trim, design
    from blastwise.planning.question import Question, charge_limit, charge_table, site_map
    from blastwise.records import Records
    from blastwise.records.drill_plan import Holes
    from blastwise.report.export import export
    from blastwise.site.api import Site
    from blastwise.site.loading import load
    from blastwise.site.review import review
    from blastwise.studies.backbreak import backbreak_study
    from blastwise.studies.pawn import pawn
    from blastwise.studies.vibration import vibration_study

_HOMES = {
    "Bench": "planning.design",
    "Floors": "planning.design",
    "Prices": "planning.design",
    "Rock": "planning.design",
    "Trim": "planning.design",
    "PlannedBlast": "forecasting.planned_blast",
    "Question": "planning.question",
    "Receptor": "forecasting.planned_blast",
    "export": "report.export",
    "BlastwiseError": "errors",
    "ELMRegressor": "models.elm.estimators",
    "EmpiricalLaw": "models.baselines",
    "GaussianProcess": "models.gaussian_process",
    "Holes": "records.drill_plan",
    "KernelSVR": "models.svr.estimators",
    "LinearBaseline": "models.baselines",
    "Records": "records",
    "SVRSearchCV": "models.svr.estimators",
    "SiteModel": "forecasting.model",
    "SwarmELMRegressor": "models.elm.estimators",
    "backbreak_study": "studies.backbreak",
    "charge_limit": "planning.question",
    "charge_table": "planning.question",
    "check": "limits.compliance",
    "design": "planning.design",
    "fit": "forecasting.fitting",
    "Site": "site.api",
    "load": "site.loading",
    "load_limit": "limits.load",
    "pawn": "studies.pawn",
    "read_holes": "io.holes",
    "read_records": "io",
    "read_waveform": "io.waveform",
    "vibration_study": "studies.vibration",
    "site_map": "planning.question",
    "review": "site.review",
    "write_table": "io",
}
__all__ = [*_HOMES, "swarm", "__version__"]
_register_presenter_factory(
    lambda result: import_module("blastwise.report.presenter").create_presenter(result)
)


def __getattr__(name: str) -> Any:
    if name == "swarm":
        return import_module("blastwise.swarm")
    if name not in _HOMES:
        raise AttributeError(f"module 'blastwise' has no attribute {name!r}")
    return getattr(import_module(f"blastwise.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
