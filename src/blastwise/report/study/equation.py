"""The text of ``equation.txt``: how to compute a trained model's prediction from its CSV files."""

from typing import TYPE_CHECKING

from blastwise.models.laws import LAWS, Law
from blastwise.models.learners import LOG_INPUTS
from blastwise.models.regressors import KernelExpansion, Network, Regressor
from blastwise.studies.names import get_model_title

if TYPE_CHECKING:
    from blastwise.studies.trained import TrainedModel

ACTIVATION_FORMULAS = {
    "sigmoid": "1 / (1 + exp(-a))",
    "tanh": "tanh(a)",
    "relu": "maximum(a, 0)",
    "elu": "where(a > 0, a, exp(a) - 1)",
    "gaussian": "exp(-a * a)",
    "sine": "sin(a)",
}


def format_equation(model: TrainedModel) -> str:
    """Return the instructions. The indented lines are NumPy statements, for one blast."""
    title = f"{get_model_title(model.name)}. y is {model.data.format_label(model.data.target)}."
    lines = _describe_law(model) if isinstance(model.fitted, Law) else _describe_regressor(model)
    return "\n".join([title, "", *lines, ""])


def _describe_law(model: TrainedModel) -> list[str]:
    data = model.data
    form = LAWS[model.fitted.name]
    formula = form.equation if form.logarithmic else f"{form.equation}, or floor if that is more"
    if data.sample.scale == "decibel":
        steps = [f"p = {formula}", "y = 20 log10(p / 0.00002), since p is a pressure in Pa"]
    else:
        steps = [f"y = {formula}"]
    return [
        f"W is {data.format_label('charge')} and R is {data.format_label('distance')}.",
        "The other letters are in constants.csv.",
        "",
        *steps,
    ]


def _describe_regressor(model: TrainedModel) -> list[str]:
    weights, steps = _describe_weights(model.fitted)
    if model.logarithms:
        is_decibel = model.data.sample.scale == "decibel"
        steps.append("y = 20 * log10(exp(y) / 0.00002)" if is_decibel else "y = exp(y)")
    return [
        "x holds one blast's inputs, in this order:",
        *(f"{number}. {text}" for number, text in enumerate(_describe_features(model), start=1)),
        "",
        "scaling.csv has one row per input: its centre and its spread.",
        f"weights.csv has {weights}.",
        "constants.csv has the other numbers.",
        "",
        *(f"    {step}" for step in ["z = (x - centre) / spread", *steps]),
        "",
        "@ is the matrix product. Keep every digit: large weights of opposite sign may cancel.",
    ]


def _describe_features(model: TrainedModel) -> list[str]:
    data = model.data
    indicators = {
        column: f"1 if {data.format_label(name)} is “{category.levels[index]}”, or else 0"
        for name, category in data.categories.items()
        for column, index in category.indicators.items()
    }
    return [
        f"the natural logarithm of {data.format_label(feature)}"
        if model.logarithms and feature in LOG_INPUTS
        else indicators.get(feature) or data.format_label(feature)
        for feature in data.feature_names
    ]


def _describe_weights(regressor: Regressor) -> tuple[str, list[str]]:
    """Return the layout of ``weights.csv``, and the statements that compute y from z."""
    match regressor:
        case Network():
            layout = "one row per neuron: its input weights W, its bias and its output_weight"
            activation = f"h = {ACTIVATION_FORMULAS[regressor.activation]}"
            return layout, ["a = W @ z + bias", activation, "y = output_weight @ h + intercept"]
        case KernelExpansion():
            layout = "one row per support vector: its scaled inputs W, and its coefficient"
            kernel = (
                "k = exp(-sigma * sum((W - z) ** 2, axis=1))"
                if regressor.kernel == "rbf"
                else "k = (scale * (W @ z) + offset) ** degree"
            )
            return layout, [kernel, "y = coefficient @ k + intercept"]
        case _:
            return "one row, W, with a weight for each input", ["y = sum(W * z) + intercept"]
