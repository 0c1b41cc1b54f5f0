"""The identifiers in a study's tables: its models, with their titles, and its verdicts."""

from blastwise.models.laws import LAWS
from blastwise.swarm import PAPER_METHODS

HYBRIDS = tuple(f"elm-{method}" for method in PAPER_METHODS)
"""The paper's six ELMs, each tuned by one optimiser."""
PAPER_HYBRID, PAPER_SVR = "elm-lso", "svr-rbf"
"""The model that each paper finds best."""
BASIC_ELM = "elm"
RANDOM_ELM = "elm-random"
"""The hybrids' control: the same protocol, with random search as the optimiser."""
ROBUST_ELM = "elm-robust"
ROBUST_RANDOM_ELM = "elm-robust-random"
"""The robust ELM's control."""
LINEAR = "linear"
SVR, LOG_SVR = "svr", "log-svr"
"""The two SVR families. As a model, each is the kernel with a split's lowest validation error."""
KERNEL_TITLES = {"linear": "linear", "poly": "polynomial", "rbf": "RBF"}
KERNELS = tuple(KERNEL_TITLES)

USER_FAMILY = "added models"
"""The family of comparisons that involve the user's estimators."""
SIGNIFICANCE_LEVEL = 0.05
# The verdicts of the `comparisons` table.
BETTER, WORSE, UNDECIDED = "better", "worse", "cannot tell"
# The verdicts of the `importance` table, and the separator in its `follows_from` column.
SIGNIFICANT, NOT_SIGNIFICANT = "matters", "not shown to matter"
DERIVED, CONSTANT = "follows from others", "never varies"
SOURCE_SEPARATOR = "; "

_TITLES = {
    **{name: name.title() for name in LAWS},
    BASIC_ELM: "Plain ELM",
    RANDOM_ELM: "ELM, random search",
    ROBUST_ELM: "Robust ELM",
    ROBUST_RANDOM_ELM: "Robust ELM, random search",
    LINEAR: "Linear model",
    SVR: "SVR, best kernel",
    LOG_SVR: "Log SVR, best kernel",
    "langefors-kihlstrom": "Langefors-Kihlström",
    "ghosh-daemen-1": "Ghosh-Daemen 1",
    "ghosh-daemen-2": "Ghosh-Daemen 2",
    "indian-standard": "Indian Standard",
    **{name: name.upper() for name in (*HYBRIDS, "usbm", "cmri")},
    **{
        f"{family}-{kernel}": f"{family_title}, {title}"
        for family, family_title in ((SVR, "SVR"), (LOG_SVR, "Log SVR"))
        for kernel, title in KERNEL_TITLES.items()
    },
}


def get_model_title(model: str) -> str:
    """Return a model's display name."""
    return _TITLES.get(model, model[:1].upper() + model[1:])


def is_reserved_name(name: str) -> bool:
    """Return whether a study's tables already use ``name``, for a model or a column."""
    return name in _TITLES or name in ("row", "set", "bound", "measured")


def list_kernel_models(family: str) -> list[str]:
    """Return the models of an SVR family, such as ``"svr-rbf"``."""
    return [f"{family}-{kernel}" for kernel in KERNELS]
