"""The sections of each study's HTML report: their text, figures and tables."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import pandas as pd
from matplotlib.figure import Figure

from blastwise.formatting import format_number
from blastwise.models.published import OPTIMISER_TITLES
from blastwise.report.figures import backbreak_study as backbreak_figures
from blastwise.report.figures import study as study_figures
from blastwise.report.study.findings import FLAT_FRACTION, describe_hybrid
from blastwise.report.study.tables import TableSpec, format_p_value
from blastwise.studies.driver import Study
from blastwise.studies.names import (
    LOG_SVR,
    SVR,
    USER_FAMILY,
    get_model_title,
    list_kernel_models,
)

_MAX_LISTED_ROWS = 300
_REPEATS_HEADING = "Past the paper: repeated splits"
_STATISTICS_TEXT = (
    "The typical error is the geometric mean over splits. The splits share rows, so intervals and "
    "t tests use Nadeau and Bengio's corrected variance, and verdicts use Holm's correction for "
    "making several comparisons. “Cannot tell” is not proof that two models are equal."
)
_RATIO_CAPTION = (
    "with 95% intervals. A verdict also allows for the number of comparisons, so an interval that "
    "just misses 1 may still be undecided."
)


@dataclass(frozen=True)
class FigureSpec:
    """A figure of the report. ``name`` is the stem of its files."""

    name: str
    draw: Callable[[Study], Figure]
    caption: str


@dataclass(frozen=True)
class Section:
    """A numbered section. ``text`` has one line per paragraph, and precedes the ``parts``."""

    heading: str
    text: str
    parts: list[FigureSpec | TableSpec]


@dataclass(frozen=True)
class Outline:
    """A report. The repeated splits come first, if any; the other sections follow the paper."""

    title: str
    citation: str
    sections: list[Section]

    @property
    def figures(self) -> list[FigureSpec]:
        """The figures of all sections, in order."""
        parts = (part for section in self.sections for part in section.parts)
        return [part for part in parts if isinstance(part, FigureSpec)]


def build_outline(study: Study) -> Outline:
    """Return the outline of a study's report."""
    build = _build_backbreak_outline if study.kind == "backbreak" else _build_vibration_outline
    return build(study)


def _describe_splits(study: Study) -> str:
    settings = study.settings
    return (
        f"{settings['repeats']} different splits, with {settings['training_blasts']:,} blasts for "
        f"training and {settings['test_blasts']:,} for test"
    )


def _build_pair_parts(pairs: pd.DataFrame, name: str, caption: str) -> list[FigureSpec | TableSpec]:
    """Return the figure and the table of some paired tests, or nothing if there are none."""
    if pairs.empty:
        return []
    return [
        FigureSpec(name, lambda _: study_figures.draw_error_ratios(pairs), caption),
        TableSpec(pairs, "The same comparisons as a table.", is_collapsed=True),
    ]


def _select_comparisons(study: Study, *families: str) -> pd.DataFrame:
    table = study.tables["comparisons"]
    return table[table["family"].isin(families)].drop(columns="family")


def _build_user_model_parts(study: Study) -> list[FigureSpec | TableSpec]:
    descriptions = "; ".join(
        f"{get_model_title(name)} is {text}" for name, text in study.settings["models"].items()
    )
    caption = f"The added models, with 95% intervals. {descriptions}."
    return _build_pair_parts(_select_comparisons(study, USER_FAMILY), "added-models", caption)


def _build_records_section(study: Study, method: str, figures: list[FigureSpec]) -> Section:
    if (test_rows := study.settings["test_rows"]) is not None:
        method = (
            "The blasts were split at random"
            if isinstance(test_rows, float)
            else "The user named the test rows"
        )
    return Section(
        "The records and the first split",
        f"{method}, keeping each blast's readings and any duplicate rows on one side: "
        f"{study.training.sum():,} rows for training, and {(~study.training).sum():,} rows of "
        f"{study.settings['test_blasts']:,} blasts for test. "
        "From here on, the report follows the paper's steps on that one split.",
        [TableSpec(study.tables["summary"], "Summary statistics of all the rows."), *figures],
    )


def _build_score_tables(study: Study, columns: list[str]) -> list[TableSpec]:
    return [
        TableSpec(table[["model", *columns]], f"Scores on the {subset} rows.", unit=study.data.unit)
        for subset, table in study.tables["scores"].groupby("set", sort=False)
    ]


def _build_forecast_figures(models: list[str], subsets: list[str]) -> list[FigureSpec]:
    return [
        *(
            FigureSpec(
                f"regression-{subset}",
                partial(study_figures.draw_regression_diagrams, models=models, subset=subset),
                f"Predicted against measured on the {subset} rows.",
            )
            for subset in subsets
        ),
        FigureSpec(
            "by-sample",
            partial(study_figures.draw_by_sample, models=models),
            "Measured and predicted for each test row.",
        ),
    ]


def _build_repeat_parts(study: Study) -> list[FigureSpec | TableSpec]:
    return [
        FigureSpec("repeats", study_figures.draw_repeated_errors, "Test errors over the splits."),
        TableSpec(study.tables["intervals"], "The same errors as a table.", is_collapsed=True),
    ]


def _build_backbreak_outline(study: Study) -> Outline:
    sections = [
        _build_records_section(
            study,
            "The blasts were split at random",
            [
                FigureSpec(
                    "box-plots", backbreak_figures.draw_box_plots, "The inputs and the target."
                ),
                FigureSpec(
                    "correlations", backbreak_figures.draw_correlations, "The correlation matrix."
                ),
            ],
        ),
        _build_neurons_section(study),
        _build_populations_section(study),
        _build_backbreak_scores_section(study),
        _build_importance_section(study),
    ]
    if study.settings["repeats"] > 1:
        sections.insert(0, _build_hybrid_comparison_section(study))
    only = study.settings["only"]
    title = "Extreme learning machines tuned by six swarms"
    if only:
        title = f"An extreme learning machine: {describe_hybrid(only)}"
    return Outline(title, "Li and others (2022), doi:10.1007/s11053-022-10082-3", sections)


def _build_backbreak_scores_section(study: Study) -> Section:
    text = "R is Pearson's correlation, R² is 1 − SSE/SST and VAF the variance accounted for."
    parts: list[FigureSpec | TableSpec] = [
        *_build_score_tables(study, ["rmse", "mae", "sse", "r", "r2", "vaf"])
    ]
    if "ranking" in study.tables:
        text += (
            " In the ranking, the best hybrid on a score gets six points and the worst one. A "
            "ranking on one split can change with the seed; repeated splits show what holds."
        )
        parts.append(
            FigureSpec("ranking", backbreak_figures.draw_ranking, "Ranking scores, out of 36.")
        )
    parts += _build_forecast_figures(list(study.results["populations"]), ["training", "test"])
    subject = get_model_title(study.results["subject"])
    caption = f"The plain ELM against {subject}. A measured zero has no ratio."
    parts.append(FigureSpec("ratios", backbreak_figures.draw_ratios, caption))
    return Section("Scores and forecasts", text, parts)


def _describe_friedman_test(result: dict[str, float]) -> str:
    """Return a paragraph on Friedman's test, or an empty string if it is undefined."""
    if math.isnan(result["p"]):
        return ""
    p_value = format_p_value(result["p"])
    relation = "" if p_value.startswith("<") else "= "
    return (
        "\nFriedman's test across the six optimisers gives χ² = "
        f"{format_number(result['statistic'])}, p {relation}{p_value}. It takes the "
        "splits as independent, which overstates the evidence, so the pairwise tests decide."
    )


def _build_hybrid_comparison_section(study: Study) -> Section:
    families = set(study.tables["comparisons"]["family"]) - {"optimisers", USER_FAMILY}
    networks = study.tables["repeats"].query("split == 1 and neurons > 0")
    neuron_clause = "" if study.settings["neurons"] else " and its own choice of neurons"
    text = (
        f"Every model was trained afresh on {_describe_splits(study)}. Each split has its own "
        f"seed{neuron_clause}. A hybrid keeps its population of the first split, and minimises "
        f"training error, as published.\n{_STATISTICS_TEXT}"
    )
    if not study.settings["only"]:
        text += (
            "\nRandom search gets the largest of the hybrids' budgets. The robust ELM is "
            "blastwise's default: ridge weights, a held-out fitness and averaging. Its control has "
            "the same size and budget, with random search."
        ) + _describe_friedman_test(study.results["friedman"])
    return Section(
        _REPEATS_HEADING,
        text,
        [
            *_build_repeat_parts(study),
            *_build_pair_parts(
                _select_comparisons(study, "optimisers"),
                "optimiser-pairs",
                f"Every pair of optimisers, {_RATIO_CAPTION}",
            ),
            TableSpec(
                _select_comparisons(study, *families), "Against the controls.", is_collapsed=True
            ),
            *_build_user_model_parts(study),
            TableSpec(
                networks[["model", "neurons", "population", "evaluations"]],
                "Each network's size and budget on the first split.",
                is_collapsed=True,
            ),
        ],
    )


def _build_neurons_section(study: Study) -> Section:
    tables, settings = study.tables, study.settings
    subject = get_model_title(study.results["subject"])
    chooser = (
        "The settings gave"
        if settings["neurons"]
        else "Cross-validation on the training rows chose"
    )
    return Section(
        "Neurons",
        f"{chooser} {study.results['neurons']} {settings['activation']} neurons for the plain ELM "
        "and the hybrids. The test error is shown, but played no part.",
        [
            FigureSpec(
                "neurons", backbreak_figures.draw_neuron_sweep, "The plain ELM at each size."
            ),
            TableSpec(
                tables["neurons"], "The sweep as a table.", is_collapsed=True, unit=study.data.unit
            ),
            FigureSpec(
                "network",
                backbreak_figures.draw_network,
                f"The trained network of {subject}. Within a layer, a thicker line is a larger "
                "weight. The biases are not drawn.",
            ),
        ],
    )


def _build_populations_section(study: Study) -> Section:
    tables, settings = study.tables, study.settings
    optimisers = [model.removeprefix("elm-") for model in study.results["populations"]]
    constants = "; ".join(
        f"{optimiser.upper()} ({OPTIMISER_TITLES[optimiser]}): "
        + ", ".join(f"{name.replace('_', ' ')} {value:g}" for name, value in values.items())
        for optimiser, values in settings["constants"].items()
        if optimiser in optimisers
    )
    choice = "the one with the lowest training error"
    if fixed := [name.upper() for name in settings["fixed_populations"] if name in optimisers]:
        choice = f"the paper's for {', '.join(fixed)}" + (
            f", and otherwise {choice}" if len(fixed) < len(optimisers) else ""
        )
    sentences = [
        f"Each search ran for {settings['iterations']} iterations.",
        f"The population used is {choice}.",
        f"A curve is flat if it makes 99% of its fall in the first {FLAT_FRACTION:.0%} of the run.",
    ]
    if not settings["only"]:
        sentences.append(
            "Training error rewards overfitting, so the hybrids were also compared by "
            f"{settings['folds']}-fold cross-validation on the training rows, where "
            f"{get_model_title(study.results['best_hybrid'])} is best."
        )
    if "soa" in optimisers:
        sentences.append(f"SOA follows the {settings['seagull']} rule.")
    caption = "The best fitness so far. The mark is on the curve of the population used."
    parts: list[FigureSpec | TableSpec] = [
        FigureSpec("convergence", backbreak_figures.draw_convergence, caption)
    ]
    if len(tables["populations"]) > 1:
        caption = "Fitness and time by population."
        parts.append(FigureSpec("populations", backbreak_figures.draw_population_sweep, caption))
    hybrids = tables["hybrids"].drop(columns="seconds_per_iteration")
    parts.append(TableSpec(hybrids, "The searches used.", unit=study.data.unit))
    text = f"{' '.join(sentences)}\nConstants of {constants}."
    return Section("Populations and convergence", text, parts)


def _build_importance_section(study: Study) -> Section:
    tables, settings = study.tables, study.settings
    subject = get_model_title(study.results["subject"])
    paragraphs = []
    parts: list[FigureSpec | TableSpec] = []
    if "importance" in tables:
        paragraphs.append(
            "A Gaussian process was refitted without each input in turn, on "
            f"{settings['folds']} folds of all the blasts. What it loses on held-out blasts is "
            "what that input alone knows, so an input that only goes with a cause scores near "
            "zero. An input follows from others if they give 99% of its variance; the others are "
            "then weighed without it. None of this proves a cause."
        )
        parts += [
            FigureSpec(
                "importance",
                backbreak_figures.draw_importance,
                "The held-out R² that is lost without each input, with 95% intervals.",
            ),
            TableSpec(tables["importance"], "The same as a table."),
            FigureSpec(
                "effects",
                backbreak_figures.draw_effects,
                "Accumulated local effects: how the forecast departs from its mean as one "
                "input changes, among blasts that were otherwise alike.",
            ),
        ]
    if tables["pawn"].empty:
        paragraphs.append(f"There are no PAWN scores, because {subject} has a negative test R².")
    else:
        intervals = (
            "the paper's ten intervals of equal width, however few rows one holds"
            if settings["paper"]
            else "ten intervals. Unlike the paper, if one has too few rows it cuts them again "
            "without the extremes and joins the small ones, which can change the ranking"
        )
        paragraphs.append(
            "PAWN, the paper's method, scores how far each input shifts the distribution of "
            f"{subject}'s forecasts of all the rows (statistic: {settings['pawn_statistic']}). It "
            f"uses {intervals}. A score at or under its noise floor shows nothing, and correlated "
            "inputs all get the credit."
        )
        caption = f"PAWN scores of {subject}, with 95% bootstrap intervals and noise floors."
        parts.append(FigureSpec("pawn", backbreak_figures.draw_pawn, caption))
    return Section("Which inputs matter", "\n".join(paragraphs), parts)


def _build_vibration_outline(study: Study) -> Outline:
    sections = [
        _build_records_section(
            study,
            "The blasts were split at random, within strata of the target",
            [FigureSpec("histograms", study_figures.draw_histograms, "The inputs and the target.")],
        ),
        _build_searches_section(study),
        _build_laws_section(study),
        _build_vibration_scores_section(study),
    ]
    if study.settings["repeats"] > 1:
        sections.insert(0, _build_svr_comparison_section(study))
    citation = "Nguyen (2019), doi:10.1007/s42452-019-0295-9"
    return Outline("Support vector regression against the site law", citation, sections)


def _list_svr_families(study: Study) -> dict[str, str]:
    """Return the scale of each SVR family that was searched."""
    searched = {model.rpartition("-")[0] for model in study.tables["searches"]["model"]}
    scales = {SVR: "raw values", LOG_SVR: "logarithms"}
    return {family: scale for family, scale in scales.items() if family in searched}


def _build_svr_comparison_section(study: Study) -> Section:
    text = f"Every search and law was run afresh on {_describe_splits(study)}. "
    if not study.settings["only"]:
        text += "“Best kernel” is the one that each split's training rows chose. "
    if LOG_SVR in _list_svr_families(study):
        text += "Log SVR learns ln of the target from ln charge and ln distance. "
    return Section(
        _REPEATS_HEADING,
        f"{text}For the RMSE of ln, a forecast is taken as at least half the smallest training "
        f"reading.\n{_STATISTICS_TEXT}",
        [
            *_build_pair_parts(
                _select_comparisons(study, "law"),
                "svr-against-law",
                f"SVR against the {get_model_title(study.results['law'])} law, {_RATIO_CAPTION}",
            ),
            *_build_pair_parts(
                _select_comparisons(study, "kernels", "log kernels"),
                "kernel-pairs",
                "The kernels against each other, which is the paper's own question, with 95% "
                "intervals.",
            ),
            *_build_user_model_parts(study),
            *_build_repeat_parts(study),
        ],
    )


def _build_searches_section(study: Study) -> Section:
    tables, settings = study.tables, study.settings
    folds = f"{settings['folds']} folds" if settings["folds"] else "ten folds, three times over"
    families = _list_svr_families(study)
    caption = "The chosen settings." + (
        " A log SVR's error is of ln." if LOG_SVR in families else ""
    )
    return Section(
        "The SVR searches",
        f"Each kernel tried {settings['candidates']:,} random candidates on the training rows, "
        f"in {folds}, by blast. With fewer blasts than folds, each blast is a fold. A setting "
        "“at edge” lies at the end of the range tried, and a better one may lie beyond.",
        [
            TableSpec(tables["searches"].dropna(axis=1, how="all"), caption),
            *(
                FigureSpec(
                    f"tuning-{family}",
                    partial(study_figures.draw_tuning, family=family),
                    f"The searches on {scale_label}. Candidates with over three times the best "
                    "error are not drawn.",
                )
                for family, scale_label in families.items()
            ),
        ],
    )


def _build_laws_section(study: Study) -> Section:
    law = study.results["law"]
    return Section(
        "The empirical laws",
        "Fitted to the training rows in the records' own units, with W the charge per delay "
        "and R the distance. Airblast in decibels is fitted as a pressure in pascals. These "
        "are medians: for a charge limit, fit a site model.",
        [
            FigureSpec("site-law", study_figures.draw_site_law, f"The {get_model_title(law)} law."),
            TableSpec(study.tables["laws"], "The laws' constants."),
        ],
    )


def _build_vibration_scores_section(study: Study) -> Section:
    only = study.settings["only"]
    paper_models = [*([only] if only else list_kernel_models(SVR)), study.results["law"]]
    test = study.tables["predictions"].query("set == 'test'").head(_MAX_LISTED_ROWS)
    test = test[["row", "bound", "measured", *paper_models]]
    if (test["bound"] == "").all():
        test = test.drop(columns="bound")
    return Section(
        "Scores and forecasts",
        "R² is 1 − SSE/SST. On one split, the order of the models can change with "
        "the seed; repeated splits show what holds.",
        [
            *_build_score_tables(study, ["rmse", "r2", "mae"]),
            *_build_forecast_figures(paper_models, ["test"]),
            TableSpec(
                test.rename(columns={model: get_model_title(model) for model in paper_models}),
                f"Measured and predicted on {len(test)} test rows, named as in the records.",
                is_collapsed=len(test) > 30,
            ),
        ],
    )
