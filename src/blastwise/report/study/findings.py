"""A study's conclusions as sentences, each with a code, derived from its tables."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

import pandas as pd

from blastwise.diagnostics import Diagnostic, Message, OptionHint
from blastwise.formatting import format_amount, format_number
from blastwise.models.published import OPTIMISER_TITLES
from blastwise.quantities import format_role_label
from blastwise.studies.names import (
    BASIC_ELM,
    BETTER,
    DERIVED,
    HYBRIDS,
    KERNEL_TITLES,
    LINEAR,
    LOG_SVR,
    NOT_SIGNIFICANT,
    ROBUST_ELM,
    SIGNIFICANCE_LEVEL,
    SIGNIFICANT,
    SOURCE_SEPARATOR,
    SVR,
    UNDECIDED,
    USER_FAMILY,
    WORSE,
    get_model_title,
    list_kernel_models,
)

if TYPE_CHECKING:
    from blastwise.studies.driver import Study

FLAT_FRACTION = 0.8
"""A curve is flat if it has made 99% of its fall within this fraction of the iterations."""
_SINGLE_SPLIT = Diagnostic(
    "single-split",
    t"One split cannot show which model is better. Use {OptionHint('repeats', '10')} or more.",
)
_LAW_VERDICTS = {
    frozenset(): ("law-undecided", "cannot be shown to beat"),
    frozenset([BETTER]): ("better-than-law", "beats"),
    frozenset([WORSE]): ("worse-than-law", "does worse than"),
    frozenset([BETTER, WORSE]): ("law-mixed", "wins on one score and loses on the other against"),
}
"""The code and the verb phrase for each set of significant verdicts of an SVR against the law."""
_VERDICT_PHRASES = {
    BETTER: "beats",
    WORSE: "does worse than",
    UNDECIDED: "cannot be told apart from",
}


def build_findings(study: Study) -> list[Diagnostic]:
    """Return what the repeated splits show, the main finding first, and then the first split."""
    if study.kind == "backbreak":
        describe_comparisons = (
            _describe_single_hybrid if study.settings["only"] else _describe_hybrids
        )
        describe_first_split = _describe_backbreak_split
    else:
        describe_comparisons, describe_first_split = _describe_svrs, _describe_vibration_split
    first_split, *others = describe_first_split(study)
    if study.settings["repeats"] == 1:
        return [first_split, _SINGLE_SPLIT, *others]
    return [*describe_comparisons(study), first_split, *others]


def describe_hybrid(model: str) -> str:
    """Return a hybrid's title, with its optimiser spelt out."""
    return f"{get_model_title(model)} ({OPTIMISER_TITLES[model.removeprefix('elm-')]})"


def _describe_single_hybrid(study: Study) -> Iterator[Diagnostic]:
    tests = study.tables["comparisons"].set_index("family")
    for code, family in (("basic-elm", "plain ELM"), ("linear", "linear model")):
        ratio = _describe_ratio(tests.loc[family], f"the {family}’s")
        yield Diagnostic(
            f"{code}-comparison",
            f"Over {study.settings['repeats']} splits, the test RMSE of "
            f"{get_model_title(study.settings['only'])} is {ratio}.",
        )
    yield from _describe_user_models(study)


def _describe_hybrids(study: Study) -> Iterator[Diagnostic]:
    errors = _get_typical_errors(study)
    amounts = errors.map(lambda error: format_amount(error, study.data.unit))
    best, worst = errors[list(HYBRIDS)].idxmin(), errors[list(HYBRIDS)].idxmax()
    families = dict(list(study.tables["comparisons"].groupby("family")))
    yield Diagnostic(
        "optimiser-comparison",
        _describe_pairwise_tests(
            "six optimisers", families["optimisers"], study.settings["repeats"]
        )
        + f" Their typical test RMSE runs from {amounts[best]} ({get_model_title(best)}) to "
        f"{amounts[worst]} ({get_model_title(worst)}).",
    )

    def describe_against(baseline: str, family: str) -> str:
        tests = families[family]
        return _describe_hybrid_tests(baseline, tests[tests["model"].isin(HYBRIDS)])

    baseline = "random search with as many evaluations or more"
    yield Diagnostic("random-search-comparison", describe_against(baseline, "random search"))
    if errors[BASIC_ELM] < errors[best]:
        yield Diagnostic(
            "basic-elm-lowest-error",
            "The plain ELM, with no search at all, has a lower typical test RMSE "
            f"({amounts[BASIC_ELM]}) than every hybrid. "
            + describe_against("the plain ELM", "plain ELM"),
        )
    else:
        baseline = f"the plain ELM ({amounts[BASIC_ELM]})"
        yield Diagnostic("basic-elm-comparison", describe_against(baseline, "plain ELM"))
    baseline = f"the linear model ({amounts[LINEAR]})"
    yield Diagnostic("linear-comparison", describe_against(baseline, "linear model"))

    against_linear = families["linear model"].set_index("model").loc[ROBUST_ELM]
    ratio = _describe_ratio(against_linear, "the linear model’s")
    yield Diagnostic(
        "robust-protocol-comparison",
        f"The robust protocol has a typical test RMSE of {amounts[ROBUST_ELM]}, which is {ratio}. "
        + describe_against("that", "robust protocol"),
    )
    neurons = study.tables["repeats"].groupby("model")["neurons"].median().map(format_number)
    baseline = "that of the same network with random search in place of the swarm"
    ratio = _describe_ratio(families["robust control"].iloc[0], baseline)
    yield Diagnostic(
        "robust-control-comparison",
        f"The robust ELM has {neurons[ROBUST_ELM]} neurons, and the hybrids typically "
        f"{neurons[BASIC_ELM]}. Its error is {ratio}.",
    )
    yield from _describe_user_models(study)


def _describe_backbreak_split(study: Study) -> Iterator[Diagnostic]:
    tables, results = study.tables, study.results
    subject = results["subject"]
    rmse = _format_first_split_errors(study)
    yield Diagnostic(
        "first-split",
        f"On {_name_first_split(study)}, {describe_hybrid(subject)} has {results['neurons']} "
        f"neurons and a population of {results['populations'][subject]}. Its RMSE is "
        f"{rmse[subject, 'training']} on the training rows and {rmse[subject, 'test']} on the "
        f"test rows, where the plain ELM’s is {rmse[BASIC_ELM, 'test']} and the linear model’s "
        f"{rmse[LINEAR, 'test']}.",
    )
    if "ranking" in tables:
        yield Diagnostic("subject", _describe_subject(study))
    yield Diagnostic(
        "convergence", _describe_convergence(results["flat_from"], study.settings["iterations"])
    )
    if (importance := tables.get("importance")) is not None:
        if (importance["verdict"] == DERIVED).any():
            yield Diagnostic("derived-inputs", _describe_derived_inputs(importance))
        yield Diagnostic("importance", _describe_importance(importance))
    if len(tables["pawn"]):
        yield Diagnostic("sensitivity", _describe_sensitivity(tables["pawn"], importance, subject))
    else:
        r2 = tables["scores"].set_index(["model", "set"])["r2"][subject, "test"]
        yield Diagnostic(
            "sensitivity-withheld",
            f"{get_model_title(subject)} forecasts the test rows worse than their mean does "
            f"(R² {format_number(r2)}). Its PAWN scores would describe its errors and not the "
            "site, so none are given.",
        )


def _describe_subject(study: Study) -> Message:
    """Return why the figures show the subject, and where the paper's ranking puts it."""
    subject, best = study.results["subject"], study.results["best_hybrid"]
    totals = study.tables["ranking"].set_index(["set", "model"])["total"]
    ranks = totals.groupby("set").rank(method="min", ascending=False).astype(int)
    reason = "which has the lowest cross-validated error on the training rows"
    if subject != best:
        reason = f"though {get_model_title(best)} has the lowest cross-validated error"
    return Message(
        t"The network, ratio and PAWN figures are of {get_model_title(subject)}, {reason}. The "
        t"paper’s ranking puts it at number {ranks['training', subject]} of {len(HYBRIDS)} on the "
        t"training rows, where overfitting wins, and number {ranks['test', subject]} on the test "
        t"rows. Choose another hybrid with {OptionHint('subject')}."
    )


def _describe_svrs(study: Study) -> Iterator[Diagnostic]:
    law_title = get_model_title(study.results["law"])
    split_count = study.settings["repeats"]
    families = dict(list(study.tables["comparisons"].groupby("family")))
    for model in families["law"]["model"].unique():
        label = "SVR on logarithms" if model == LOG_SVR else "The paper’s SVR"
        tests = families["law"].set_index(["model", "measure"]).xs(model)
        code, verdict = _LAW_VERDICTS[frozenset(tests["verdict"]) - {UNDECIDED}]
        ratio = _describe_ratio(tests.loc["rmse"], "the law’s")
        log_ratio = _describe_ratio(tests.loc["rmse_log"], "the law’s")
        yield Diagnostic(
            code,
            f"{label} {verdict} the {law_title} law at this site. Over {split_count} splits its "
            f"test RMSE is {ratio}. On logarithms, where quiet readings count as much as loud "
            f"ones, its error is {log_ratio}.",
        )
    if "kernels" in families:
        errors = _get_typical_errors(study)[list_kernel_models(SVR)]
        amounts = _format_list(
            f"{format_amount(error, study.data.unit)} ({title})"
            for error, title in zip(errors, KERNEL_TITLES.values(), strict=True)
        )
        text = _describe_pairwise_tests("three kernels", families["kernels"], split_count)
        yield Diagnostic("kernel-comparison", f"{text} Their typical test RMSE is {amounts}.")
    if (pairs := families.get("log kernels")) is not None:
        text = _describe_pairwise_tests("kernels on logarithms", pairs, split_count)
        yield Diagnostic("log-kernel-comparison", text)
    yield from _describe_user_models(study)
    if len(study.tables["laws"]) > 1:
        yield Diagnostic("law-ranking", _describe_law_ranking(study))


def _describe_law_ranking(study: Study) -> str:
    law = study.results["law"]
    errors = _get_typical_errors(study, "rmse_log")[study.tables["laws"]["model"]]
    best = errors.idxmin()
    reference = f", against {format_number(errors[law])} for {get_model_title(law)}"
    return (
        f"Of the {len(errors)} empirical laws, {get_model_title(best)} has the lowest typical "
        f"error on logarithms: {format_number(errors[best])}{'' if best == law else reference}. "
        "That is a ranking, not a test."
    )


def _describe_vibration_split(study: Study) -> Iterator[Diagnostic]:
    law, best = study.results["law"], study.results["best_svr"]
    rmse = _format_first_split_errors(study)
    k, b = (format_number(study.results["law_constants"][name], 4) for name in ("K", "b"))
    search = study.tables["searches"].set_index("model").loc[best]
    parameters = _format_list(
        f"{name} {value:.3g}"
        for name, value in search[["C", "sigma", "degree", "scale"]].dropna().items()
    )
    kernel = f"the {KERNEL_TITLES[best.removeprefix('svr-')]} kernel"
    choice = (
        f"{parameters} for {kernel}" if study.settings["only"] else f"{kernel} with {parameters}"
    )
    yield Diagnostic(
        "first-split",
        f"On {_name_first_split(study)}, cross-validation of the training rows chose {choice}. "
        f"That SVR’s RMSE on {study.settings['test_blasts']:,} test "
        f"blasts is {rmse[best, 'test']}, against {rmse[law, 'test']} for the "
        f"{get_model_title(law)} law (K = {k}, b = {b}).",
    )


def _name_first_split(study: Study) -> str:
    return "the first split" if study.settings["repeats"] > 1 else "one split of the blasts"


def _get_typical_errors(study: Study, measure: str = "rmse") -> pd.Series:
    """Return each model's geometric mean test error over the splits."""
    return study.tables["intervals"].set_index(["measure", "model"])["typical"][measure]


def _format_first_split_errors(study: Study) -> pd.Series:
    """Return the RMSEs with their unit, by model and by ``"training"`` or ``"test"``."""
    errors = study.tables["scores"].set_index(["model", "set"])["rmse"]
    return errors.map(lambda error: format_amount(error, study.data.unit))


def _format_list(items: Iterable[str]) -> str:
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def _quote_model_title(model: str) -> str:
    """Return a model's title for a list, in quotation marks if it contains a comma."""
    title = get_model_title(model)
    return f"“{title}”" if "," in title else title


def _describe_user_models(study: Study) -> Iterator[Diagnostic]:
    errors = _get_typical_errors(study)
    tests = study.tables["comparisons"]
    if "measure" not in tests:
        tests = tests.assign(measure="rmse")
    for model in study.settings["models"]:
        amount = format_amount(errors[model], study.data.unit)
        sentences = [f"{get_model_title(model)} has a typical test RMSE of {amount}."]
        model_tests = tests[(tests["family"] == USER_FAMILY) & (tests["model"] == model)]
        for measure, pairs in model_tests.groupby("measure"):
            subject = "It" if measure == "rmse" else "On logarithms it"
            clauses = "; it ".join(
                f"{_VERDICT_PHRASES[verdict]} {_format_list(map(_quote_model_title, baselines))}"
                for verdict, baselines in pairs.groupby("verdict")["rival"]
            )
            sentences.append(f"{subject} {clauses}.")
        yield Diagnostic("user-model-comparison", " ".join(sentences))


def _describe_convergence(convergence_iterations: Mapping[str, int], iterations: int) -> str:
    flat, falling, unimproved = [], [], []
    for model, iteration in convergence_iterations.items():
        title = get_model_title(model)
        if iteration == 0:
            unimproved.append(title)
        elif iteration > FLAT_FRACTION * iterations:
            falling.append(title)
        else:
            flat.append(f"{iteration} ({title})")
    templates = [
        (flat, f"Of {iterations} iterations, the training error is flat from {{}}."),
        (
            falling,
            f"The training error of {{}} was still falling late in {iterations} iterations.",
        ),
        (unimproved, "{} never improved on the random start."),
    ]
    return " ".join(text.format(_format_list(items)) for items, text in templates if items)


def _describe_derived_inputs(importance: pd.DataFrame) -> str:
    sentences = []
    for row in importance[importance["verdict"] == DERIVED].itertuples():
        sources = _format_list(map(format_role_label, row.follows_from.split(SOURCE_SEPARATOR)))
        sentences.append(f"{format_role_label(row.input)} follows from {sources}.")
    return " ".join(sentences) + (
        " These records cannot separate such an input’s effect from theirs, so the others are "
        "weighed without it."
    )


def _describe_importance(importance: pd.DataFrame) -> str:
    losses = [
        f"{format_role_label(row.input)} ({format_number(row.importance, 2)})"
        for row in importance[importance["verdict"] == SIGNIFICANT].itertuples()
    ]
    if not losses:
        return (
            "No single input is clearly missed when a model is refitted without it. The inputs may "
            "stand in for one another, or the records may be too few."
        )
    text = f"A model refitted without one input loses held-out R² for {_format_list(losses)}."
    insignificant = importance["input"][importance["verdict"] == NOT_SIGNIFICANT]
    if len(insignificant):
        text += f" It does not clearly miss {_format_list(map(format_role_label, insignificant))}."
    return text


def _describe_ratio(comparison: pd.Series, baseline: str) -> str:
    interpretations = {
        BETTER: "a real gain",
        WORSE: "a real loss",
        UNDECIDED: "which could be chance",
    }
    if comparison["p"] < SIGNIFICANCE_LEVEL:
        interpretations[UNDECIDED] += " among so many comparisons"
    return (
        f"{comparison['ratio']:,.2f} times {baseline} (95% interval "
        f"{comparison['low']:,.2f} to {comparison['high']:,.2f}), "
        f"{interpretations[comparison['verdict']]}"
    )


def _describe_pairwise_tests(subject: str, pairs: pd.DataFrame, split_count: int) -> str:
    decided = pairs[pairs["verdict"] != UNDECIDED]
    if decided.empty:
        return (
            f"The {subject} cannot be told apart on these records: over {split_count} splits, no "
            "pair differs by more than chance explains."
        )
    wins = [
        f"{_quote_model_title(model)} beats {_quote_model_title(baseline)}"
        if verdict == BETTER
        else f"{_quote_model_title(baseline)} beats {_quote_model_title(model)}"
        for model, baseline, verdict in decided[["model", "rival", "verdict"]].to_numpy()
    ]
    remainder = " The other pairs cannot be told apart." if len(decided) < len(pairs) else ""
    return (
        f"The {subject} differ on these records: over {split_count} splits, "
        f"{_format_list(wins)}.{remainder}"
    )


def _describe_hybrid_tests(baseline: str, comparisons: pd.DataFrame) -> str:
    def format_hybrids(verdict: str) -> str:
        models = comparisons["model"][comparisons["verdict"] == verdict]
        if len(models) == len(HYBRIDS):
            return "All six of the paper’s hybrids"
        return _format_list(map(get_model_title, models)) if len(models) else ""

    better, worse = format_hybrids(BETTER), format_hybrids(WORSE)
    if better:
        return f"{better} did better than {baseline}." + (f" {worse} did worse." if worse else "")
    if worse:
        return f"{worse} did worse than {baseline}, and none did better."
    return f"None of the paper’s hybrids can be told apart from {baseline}."


def _describe_sensitivity(pawn: pd.DataFrame, importance: pd.DataFrame | None, model: str) -> str:
    significant = pawn[pawn["score"] > pawn["noise_floor"]].sort_values("score", ascending=False)
    if significant.empty:
        return (
            f"PAWN finds no input that moves {get_model_title(model)}’s forecasts more than noise "
            "would."
        )
    inputs = [
        f"{format_role_label(row.input)} ({row.score:.2f})" for row in significant.itertuples()
    ]
    unconfirmed = []
    if importance is not None:
        verdicts = importance.set_index("input")["verdict"][significant["input"]]
        unconfirmed = [format_role_label(name) for name in verdicts.index[verdicts != SIGNIFICANT]]
    return (
        f"PAWN, the paper’s method, finds {len(significant)} of {len(pawn)} inputs above the noise "
        f"floor for {get_model_title(model)}: {_format_list(inputs)}. It credits an input for "
        "whatever is correlated with it"
        + (
            f", so this does not show that a model needs {_format_list(unconfirmed)}."
            if unconfirmed
            else "."
        )
    )
