"""Random sequences of changes to a site, against a model that keeps its readings in a dict."""

import itertools
import shutil
import tempfile
from dataclasses import dataclass, field
from datetime import date, timedelta
from pathlib import Path

import pandas as pd
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import blastwise as bw

LIMITS = {"House 1.1": 2.0, "House 11": 5.0}
PPV = "PPV (mm/s)"
choices = st.integers(0, 1000)


@dataclass
class Reading:
    value: float
    delivered: bool = False
    hidden: bool = False
    replaced_values: set = field(default_factory=set)

    def set_value(self, value):
        if value != self.value:
            self.replaced_values.add(self.value)
        self.value = value


def replay_operations(operations):
    """Return the readings by (blast, monitor), and whether each logged blast was fired."""
    readings, logged, cancelled = {}, set(), set()
    for kind, key, *values in operations:
        if kind == "create":
            readings[key] = Reading(values[0], delivered=True)
        elif kind == "deliver":
            reading = readings.setdefault(key, Reading(values[0]))
            reading.delivered = True
            if values[0] not in reading.replaced_values:
                reading.set_value(values[0])
        elif kind == "edit":
            readings.setdefault(key, Reading(values[0])).set_value(values[1])
        elif kind == "hide":
            readings.setdefault(key, Reading(values[0])).hidden = True
        else:
            (logged if kind == "log" else cancelled).add(key)
    return readings, logged - cancelled


def get_day(blast):
    return str(date(2026, 1, 5) + timedelta(weeks=blast))


class SiteMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.directory = Path(tempfile.mkdtemp())
        houses = pd.DataFrame({"Name": list(LIMITS), "Distance (m)": 600, "Limit": ["2 mm/s", ""]})
        self.site = bw.Site.create(self.directory / "site", receptors=houses, limit="5mm/s")
        self.operations, self.undos, self.files = {}, {}, []
        self.counter = itertools.count(1)

    def teardown(self):
        shutil.rmtree(self.directory)

    def get_undone_ids(self):
        undone = set()
        for undo_id in sorted(self.undos, reverse=True):
            if undo_id not in undone:
                undone.add(self.undos[undo_id])
        return undone

    def get_model(self):
        active_ids = sorted(self.operations.keys() - self.get_undone_ids())
        return replay_operations(
            operation for key in active_ids for operation in self.operations[key]
        )

    def get_visible_readings(self):
        readings = self.get_model()[0].items()
        return {key: row.value for key, row in readings if row.delivered and not row.hidden}

    def record_operations(self, *operations):
        self.operations.setdefault(self.site.list_revisions()[-1].id, []).extend(operations)

    def create_value(self, choice):
        """Return a level from 0.5 to 7 mm/s that no other reading has."""
        return round(0.5 + choice % 7 + next(self.counter) / 10_000, 4)

    def add_file(self, values, path=None):
        if path is None:
            path = self.directory / f"file-{next(self.counter)}.csv"
            rows = [
                (f"B{blast}", get_day(blast), monitor, values[blast, monitor])
                for blast, monitor in values
            ]
            pd.DataFrame(rows, columns=["Blast", "Date", "Monitor", PPV]).to_csv(path, index=False)
            self.files.append((values, path))
        stored_keys = {key for key, reading in self.get_model()[0].items() if reading.delivered}
        self.site.add(path, accept=True)
        self.record_operations(
            *(("deliver" if key in stored_keys else "create", key, values[key]) for key in values)
        )

    def edit_file(self, choice, change):
        visible = self.get_visible_readings()
        key = sorted(visible)[choice % len(visible)]
        path = self.site.folder / "readings.csv"
        table = pd.read_csv(path, dtype=str)
        (row,) = table.index[(table["Blast"] == f"B{key[0]}") & (table["Monitor"] == key[1])]
        change(table, row).to_csv(path, index=False)
        return key, visible[key]

    @initialize()
    def add_first_week(self):
        self.add_week(1, 6)

    @rule(first=choices, second=choices)
    def add_week(self, first, second):
        blast = next(self.counter)
        levels = map(self.create_value, (first, second))
        self.add_file(
            {(blast, monitor): level for monitor, level in zip(LIMITS, levels, strict=True)}
        )

    @precondition(lambda self: self.get_visible_readings())
    @rule(choice=choices, level=choices)
    def correct_reading(self, choice, level):
        keys = sorted(self.get_visible_readings())
        self.add_file({keys[choice % len(keys)]: self.create_value(level)})

    @rule(choice=choices)
    def add_file_again(self, choice):
        values, path = self.files[choice % len(self.files)]
        readings = self.get_model()[0]
        # A changed value would restore a hidden row, which the model leaves out.
        if not any(
            key in readings
            and readings[key].hidden
            and value not in {readings[key].value, *readings[key].replaced_values}
            for key, value in values.items()
        ):
            self.add_file(values, path)

    @rule()
    def log_blast(self):
        blast = next(self.counter)
        self.site.add(
            pd.DataFrame({"Blast": [f"B{blast}"], "Date": get_day(blast), "Charge (kg)": 40})
        )
        self.record_operations(("log", blast))

    @precondition(lambda self: self.get_model()[1])
    @rule(choice=choices)
    def cancel_blast(self, choice):
        blasts = sorted(self.get_model()[1])
        self.site.cancel(f"B{blasts[choice % len(blasts)]}")
        self.record_operations(("cancel", blasts[choice % len(blasts)]))

    @precondition(lambda self: self.get_visible_readings())
    @rule(choice=choices, level=choices)
    def edit_value_manually(self, choice, level):
        value = self.create_value(level)

        def set_value(table, row):
            table.loc[row, PPV] = str(value)
            return table

        self.record_operations(("edit", *self.edit_file(choice, set_value), value))

    @precondition(lambda self: len(self.get_visible_readings()) > 1)
    @rule(choice=choices, delete=st.booleans())
    def exclude_reading_manually(self, choice, delete):
        def exclude_row(table, row):
            table.loc[row, "Excluded"] = "Yes"
            return table.drop(row) if delete else table

        self.record_operations(("hide", *self.edit_file(choice, exclude_row)))

    @rule(choice=choices)
    def undo_revision(self, choice):
        candidates = sorted({*self.operations, *self.undos} - self.get_undone_ids())
        target = candidates[choice % len(candidates)]
        self.undos[self.site.undo(target).id] = target

    @invariant()
    def check_return_equals_model(self):
        if not (expected := self.get_visible_readings()):
            assert self.site.load_snapshot().readings is None
            return
        result = self.site.check()
        columns = result.readings[["blast", "monitor", "ppv_value", "status"]]
        assert sorted(map(tuple, columns.to_numpy())) == sorted(
            (f"B{blast}", monitor, value, "exceeds" if value > LIMITS[monitor] else "passes")
            for (blast, monitor), value in expected.items()
        )
        unmonitored = {f"B{blast}" for blast in self.get_model()[1]}
        assert set(result.without_reading["blast"]) == unmonitored
        assert result.blasts == len({blast for blast, _ in expected}) + len(unmonitored)


TestSiteMachine = SiteMachine.TestCase
TestSiteMachine.settings = settings(max_examples=4, stateful_step_count=14)
