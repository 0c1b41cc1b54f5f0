"""Measure pattern models on few blasts, on whole tables and at an unseen site.

Usage: python benchmarks/few_blasts.py [few] [offsets] [unseen] [whole]

Each score is for blasts that the fit did not see. With no argument, every part runs.
"""

import sys
import time
from collections.abc import Iterator

import numpy as np
import pandas as pd
from common import DATA, print_table

import blastwise as bw
from blastwise import examples

DRAW_COUNT = 30
WHOLE_TABLE_FOLD_COUNT = 4


def load_tables() -> dict[str, tuple[pd.DataFrame, str]]:
    """Return each data set's table, with roles as its headers, and its target."""
    sources = {
        "flyrock": (DATA / "flyrock.csv", "flyrock"),
        "fragmentation": (DATA / "fragmentation.csv", "fragmentation"),
        "wall (synthetic)": (DATA.parent / "cases" / "files" / "wall.csv", "backbreak"),
        "example (synthetic)": (examples.backbreak_records(), "backbreak"),
    }
    tables = {}
    for name, (source, target) in sources.items():
        records = bw.read_records(source)
        table = records.table.join(records.raw.filter(["site"])).dropna(subset=target)
        tables[name] = table.reset_index(drop=True), target
    return tables


def score_fit(
    training: pd.DataFrame, test: pd.DataFrame, target: str, model: str = "auto"
) -> dict[str, float]:
    """Return the scores on ``test``. ``margin`` is the median of the bound less the measurement."""
    start = time.process_time()
    fitted = bw.fit(training, target, model=model, n_jobs=1)
    seconds = time.process_time() - start
    forecast = fitted.predict(test.drop(columns=target))
    return {
        "rmse": np.sqrt(np.mean((forecast["median"] - test[target]) ** 2)),
        "coverage": np.mean(test[target] <= forecast["upper"]),
        "margin": np.median(forecast["upper"] - test[target]),
        "not_positive": np.mean(forecast["median"] <= 0),
        "cpu_seconds": seconds,
    }


def iter_draws(
    table: pd.DataFrame, target: str, row_count: int
) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """Yield random training rows, and the other rows. A draw that cannot be fitted is redrawn."""
    rng = np.random.default_rng(row_count)
    for _ in range(DRAW_COUNT):
        training = table.sample(row_count, random_state=rng)
        while training[target].nunique() < 2:
            training = table.sample(row_count, random_state=rng)
        yield training, table.drop(training.index)


def score_draws(table: pd.DataFrame, target: str, row_count: int, model: str = "auto") -> pd.Series:
    """Return the mean scores of the draws of ``row_count`` rows."""
    draws = iter_draws(table, target, row_count)
    return pd.DataFrame(score_fit(*draw, target, model) for draw in draws).mean()


def measure_few_blasts() -> None:
    """Print the default's scores by sample size, and at 12 rows those of two named models."""
    cases = [(3, "auto"), (6, "auto"), (12, "auto"), (12, "gaussian-process"), (12, "linear")]
    scores = {
        (name, row_count, model): score_draws(table, target, row_count, model)
        for name, (table, target) in load_tables().items()
        for row_count, model in [*cases, (30, "auto")]
    }
    print_table(f"Mean of {DRAW_COUNT} draws", pd.DataFrame(scores).T)


def measure_site_offsets() -> None:
    """Print the scores on the fragmentation data with its site column and without it."""
    table, target = load_tables()["fragmentation"]
    scores = {
        (row_count, label): score_draws(variant, target, row_count)
        for row_count in (24, 48)
        for label, variant in (("with site", table), ("without", table.drop(columns="site")))
    }
    print_table("An offset for each site", pd.DataFrame(scores).T)


def measure_unseen_sites() -> None:
    """Print the scores at each fragmentation site, of a fit to the other nine."""
    table, target = load_tables()["fragmentation"]
    scores = pd.DataFrame(
        {
            site: {"blasts": len(test), **score_fit(table.drop(test.index), test, target)}
            for site, test in table.groupby("site")
        }
    ).T
    print_table("Each site left out", scores)
    print(f"Coverage of all blasts: {np.average(scores['coverage'], weights=scores['blasts']):.1%}")


def measure_whole_tables() -> None:
    """Print the default's cross-validated scores on each whole table."""
    scores = {}
    for name, (table, target) in load_tables().items():
        folds = np.random.default_rng(0).permutation(len(table)) % WHOLE_TABLE_FOLD_COUNT
        scores[name] = pd.DataFrame(
            score_fit(table[folds != fold], table[folds == fold], target)
            for fold in range(WHOLE_TABLE_FOLD_COUNT)
        ).mean()
    print_table(f"Whole tables, mean of {WHOLE_TABLE_FOLD_COUNT} folds", pd.DataFrame(scores).T)


PARTS = {
    "few": measure_few_blasts,
    "offsets": measure_site_offsets,
    "unseen": measure_unseen_sites,
    "whole": measure_whole_tables,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
