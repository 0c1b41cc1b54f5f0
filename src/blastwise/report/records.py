"""The presenter of `Records`: how they were read, and every problem in them."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from blastwise.diagnostics import Message, OptionHint
from blastwise.report.presenter import Presenter, TextBlock, TextTable

if TYPE_CHECKING:
    from blastwise.records import Records  # noqa: F401

_MAX_PRINTED_PROBLEMS = 30
_PPV_DESCRIPTIONS = {
    "vector": "the vector sum",
    "component": "the peak component",
    None: Message(t"not stated to be a vector sum or a component ({OptionHint('quantity')})"),
}


def _format_count(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count or 'No'} {noun}s"


class RecordsPresenter(Presenter["Records"]):
    """Presents records for ``blastwise inspect``."""

    @property
    def headline(self) -> str:
        return f"{self.result.origin}: {_format_count(len(self.result), 'row')}"

    def to_dict(self) -> dict[str, Any]:
        records = self.result
        return {
            "rows": len(records),
            "columns": {role: asdict(column) for role, column in records.columns.items()},
            "problems": [vars(problem) for problem in records.problems],
            "ppv_quantity": records.ppv_quantity,
            "sheet": records.sheet,
            "notes": records.notes,
            "unaccounted": records.unaccounted(),
        }

    def build_text(self) -> list[TextBlock]:
        records = self.result
        rows = [
            (role, column.header, column.unit or "", records.format_range(role, "{:.7g}".format))
            for role, column in records.columns.items()
        ]
        table = TextTable(("Role", "Column", "Unit", "Values"), rows)
        blocks: list[TextBlock] = [self.headline, "", table, ""]
        mapped = {column.header for column in records.columns.values()}
        if unmapped := [repr(header) for header in records.raw.columns if header not in mapped]:
            hint = OptionHint("columns", "HEADER", "ROLE")
            blocks.append(
                Message(t"Columns with no role: {', '.join(unmapped)}. {hint} gives one.")
            )
        if "ppv" in records.columns:
            blocks.append(Message(t"PPV is {_PPV_DESCRIPTIONS[records.ppv_quantity]}."))
        problems = records.problems
        blocks += [*records.notes, "", _format_count(len(problems), "problem") + "."]
        blocks += [Message(t"  {problem.note}") for problem in problems[:_MAX_PRINTED_PROBLEMS]]
        if omitted := problems[_MAX_PRINTED_PROBLEMS:]:
            hints = t"{OptionHint('json')} or {OptionHint('output')}"
            blocks.append(Message(t"  ... and {len(omitted)} more: add {hints} to see them all."))
        for diagnostic in (*records.swap_errors.values(), *records.unaccounted()):
            blocks += ["", diagnostic]
        return blocks
