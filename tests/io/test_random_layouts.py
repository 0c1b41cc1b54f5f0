import numpy as np
import pandas as pd

from tests.io.helpers import expand_lines, save_workbook


def generate_name(random):
    return "".join(random.choice(list("bcdfgklmnprstvz")) + "aeiou"[n] for n in range(3)).title()


def generate_table(random, exceeds, irregular_probability):
    """Return the rows of a table. If ``exceeds``, one reading at random is over the limit."""
    count, monitors = random.integers(1, 6), random.integers(1, 4)
    levels = random.uniform(0.5, 4.5, (count, monitors)).round(2)
    if exceeds:
        levels[random.integers(count), random.integers(monitors)] = 12.5
    is_irregular = random.random() < irregular_probability
    forms = ["PPV (mm/s)", "{} PPV (mm/s)", "PVS {} [mm/s]", "{} (mm/s)", "{} mm/sec", "{}"]
    styles = (
        random.choice(forms, monitors)
        if is_irregular
        else [random.choice(forms[1:5] if monitors > 1 else forms[:3])]
    )
    headers = [styles[n % len(styles)].format(generate_name(random)) for n in range(monitors)]
    rows = [
        [random.choice(["Blast", "Shot No", generate_name(random)][: 2 + is_irregular]), *headers]
    ]
    rows += [[f"B{number}", *map(str, row)] for number, row in enumerate(levels)]
    title = [generate_name(random)]
    return [title, *rows] if random.integers(2) else rows


def generate_sheet(random, exceeds, irregular_probability=0.15):
    count = random.integers(1, 4)
    exceeding_index = random.integers(count)
    tables = [
        generate_table(random, exceeds and n == exceeding_index, irregular_probability)
        for n in range(count)
    ]
    if random.random() < 0.6:
        return [row for table in tables for row in [*table, *[[]] * random.integers(3)]]
    padded = ([[]] * random.integers(2) + table for table in tables)
    frames = [
        pd.DataFrame([dict(enumerate(row)) for row in rows]).assign(gap="") for rows in padded
    ]
    return pd.concat(frames, axis=1).fillna("").to_numpy().tolist()


def generate_directory(directory, random, exceeds):
    files = random.integers(1, 3)
    exceeding_index = random.integers(files)
    for number in range(files):
        parent = directory / ("", "sub")[random.integers(2)]
        parent.mkdir(parents=True, exist_ok=True)
        count = random.integers(1, 3)
        exceeding_sheet = random.integers(count) if exceeds and number == exceeding_index else -1
        sheets = {
            f"{generate_name(random)}{n}": "|".join(
                map(",".join, generate_sheet(random, n == exceeding_sheet))
            )
            for n in range(count)
        }
        if count == 1:
            (parent / f"{number}.csv").write_text(expand_lines(*sheets.values()))
        else:
            save_workbook(
                parent / f"{number}.xlsx", sheets, hidden=list(sheets)[random.integers(1, 4) :]
            )
    return directory


def test_random_layouts_never_hide_exceedance(tmp_path, cli):
    def get_exit_status(seed, exceeds):
        directory = generate_directory(
            tmp_path / f"{seed}{exceeds}", np.random.default_rng(seed), exceeds
        )
        return cli("check", directory, "--limit", "5mm/s").status

    statuses = [get_exit_status(seed, exceeds=True) for seed in range(36)]
    assert set(statuses) <= {1, 2, 3}, statuses.index(0)
    # Refusing everything would pass that too.
    assert statuses.count(1) > 10
    assert 0 in (get_exit_status(seed, exceeds=False) for seed in range(50))
