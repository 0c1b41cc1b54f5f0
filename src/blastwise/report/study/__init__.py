"""The presenters of a study and of its trained models, and the files that they write."""

import json
import platform
from contextlib import suppress
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json

from blastwise.diagnostics import Diagnostic, OptionHint, format_plain_text
from blastwise.errors import BlastwiseError
from blastwise.files import PathLike, write_atomically
from blastwise.formatting import format_amount
from blastwise.io import encode_workbook, write_table
from blastwise.progress import Progress, ignore_progress, show_notebook_progress
from blastwise.report.presenter import REPORT_SUFFIXES, Presenter, TextBlock, TextTable
from blastwise.report.study.equation import format_equation
from blastwise.report.study.findings import build_findings
from blastwise.report.study.tables import TableSpec, choose_decimals
from blastwise.studies.names import get_model_title
from blastwise.version import __version__

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from blastwise.report.study.outline import Outline
    from blastwise.studies.driver import Study
    from blastwise.studies.trained import TrainedModel  # noqa: F401

REPORT_NAME, PDF_NAME, RUN_RECORD_NAME = "report.html", "report.pdf", "study.json"
PRINT_DPI = 300
MIN_WIDTH_MM, MAX_WIDTH_MM = 80, 250
_RECORDED_LIBRARIES = ("numpy", "scipy", "pandas", "scikit-learn", "numba", "matplotlib")
_JSON_TABLES = ("scores", "intervals", "comparisons", "importance")


class StudyPresenter(Presenter["Study"]):
    """Presents a study.

    ``report_path`` is the file that it was written to, and ``has_directory`` whether that is among
    the files of ``write_study``. ``command`` is the command line that repeats it.
    """

    suffixes = (*REPORT_SUFFIXES, ".xlsx")
    notebook_template = "notebook/study.html"

    def __init__(
        self,
        result: Study,
        report_path: Path | None = None,
        *,
        has_directory: bool = False,
        command: str | None = None,
        figure_width: float | None = None,
    ) -> None:
        super().__init__(result)
        validate_figure_width(figure_width)
        self.report_path = report_path
        self.has_directory = has_directory
        self.command = command
        self.figure_width = figure_width
        self._svg_elements: dict[str, str] = {}

    @cached_property
    def outline(self) -> Outline:
        """The report's sections."""
        from blastwise.report.study.outline import build_outline

        return build_outline(self.result)

    @property
    def headline(self) -> str:
        return f"{self.result.kind.capitalize()} study of {self.result.data.source}"

    @property
    def findings(self) -> list[Diagnostic]:
        """The conclusions as sentences, the main one first."""
        return build_findings(self.result)

    def describe_records(self) -> str:
        """Return the target, the records, the paper and the protocol, as a report's subtitle."""
        data, settings = self.result.data, self.result.settings
        protocol = "following its protocol" if settings["paper"] else "with blastwise’s changes"
        return (
            f"{data.format_label(data.target)} in {data.source}: {len(data.table):,} rows of "
            f"{data.sample.group_count:,} independent blasts. After {self.outline.citation}, "
            f"{protocol}. Seed {settings['seed']}."
        )

    def format_repr(self) -> str:
        return "\n".join([self.headline, *self.findings])

    def build_text(self) -> list[TextBlock]:
        blocks: list[TextBlock] = [line for finding in self.findings for line in (finding, "")]
        blocks.append(self._build_error_table())
        if self.report_path:
            blocks += ["", f"Report:  {self.report_path}"]
        if self.report_path and self.has_directory:
            directory = self.report_path.parent
            blocks += [
                f"Tables:  {directory / 'tables'}",
                f"Figures: {directory / 'figures'}",
                f"Models:  {directory / 'models'}",
            ]
        return blocks

    def to_dict(self) -> dict[str, Any]:
        """Return the study as plain data. It omits elapsed times, so it is deterministic."""
        study, data = self.result, self.result.data
        tables = {name: study.tables[name] for name in _JSON_TABLES if name in study.tables}
        summary = {
            "study": study.kind,
            "target": data.target,
            "inputs": list(data.columns),
            "left_out": data.unused_headers,
            "units": data.units,
            "rows_used": len(study.training),
            "rows_set_aside": data.excluded_row_count,
            "training_rows": int(study.training.sum()),
            "test_rows": int((~study.training).sum()),
            "settings": study.settings,
            **study.results,
            **{name: table.to_dict("records") for name, table in tables.items()},
            "findings": self.findings,
            "warnings": study.warnings,
        }
        if self.report_path:
            summary["report"] = str(self.report_path)
        return summary

    def draw_figure(self) -> Figure:
        from blastwise.report.figures.study import draw_repeated_errors

        return draw_repeated_errors(self.result)

    def render_figures(self, progress: Progress, directory: Path | None = None) -> list[Path]:
        """Draw the report's figures. Write them to any ``directory``, and return their paths."""
        from markupsafe import Markup

        from blastwise.report.figures.panels import set_figure_width
        from blastwise.report.figures.style import WIDTH

        specs, paths = self.outline.figures, []
        for index, spec in enumerate(specs):
            progress("Drawing the figures", index, len(specs))
            with set_figure_width(self.figure_width / 25.4 if self.figure_width else WIDTH):
                figure = spec.draw(self.result)
            files = _encode_figure(figure, ("png", "pdf", "svg") if directory else ("svg",))
            svg = files["svg"].decode()
            # Matplotlib has escaped the text inside it.
            self._svg_elements[spec.name] = Markup(svg[svg.index("<svg") :])
            if directory:
                for suffix, content in files.items():
                    paths.append(write_atomically(directory / f"{spec.name}.{suffix}", content))
        progress("Drawing the figures", len(specs), len(specs))
        return paths

    def render_report(self, template: str = "study.html", *, is_expanded: bool = False) -> str:
        """Return the report, or with ``parts/study.html`` its content alone."""
        from blastwise.report.figures.style import WIDTH

        if not self._svg_elements:
            self.render_figures(ignore_progress)
        percent = (
            min(round(100 * self.figure_width / 25.4 / WIDTH), 100) if self.figure_width else 100
        )
        return self.render_template(
            template,
            svg_elements=self._svg_elements,
            width_percent=percent,
            is_expanded=is_expanded,
        )

    def encode_file(self, suffix: str) -> bytes:
        """Return the report, or a workbook of all the tables. A PDF has no collapsed table."""
        if suffix == ".xlsx":
            return encode_workbook(self.result.tables)
        if suffix == ".pdf":
            from blastwise.report.pdf import render_pdf

            return render_pdf(self.render_report(is_expanded=True))
        return super().encode_file(suffix)

    def encode_run_record(self, files: list[str]) -> bytes:
        """Return ``study.json``: the results, how to reproduce them, and the ``files`` written."""
        record = {
            "command": self.command,
            "versions": {
                "blastwise": __version__,
                "python": platform.python_version(),
                **{name: version(name) for name in _RECORDED_LIBRARIES},
            },
            "platform": platform.platform(),
            "records": self.result.data.source,
            "records_sha256": self.result.data.digest,
            **self.to_dict(),
            "files": files,
        }
        for key in ("findings", "warnings"):
            record[key] = [str(format_plain_text(message)) for message in record[key]]
        return to_json(record, indent=1, inf_nan_mode="null", fallback=lambda value: value.tolist())

    def _build_error_table(self) -> TextTable:
        errors = self.result.tables["intervals"].query("measure == 'rmse'").sort_values("typical")
        spec = f",.{choose_decimals(errors['typical'].head(1))}f"
        unit = self.result.data.unit or ""
        if self.result.settings["repeats"] == 1:
            scores = self.result.tables["scores"].query("set == 'test'").sort_values("rmse")
            table = TableSpec(
                scores[["model", "rmse", "mae", "r2"]], "", unit=self.result.data.unit
            )
            model, *names = (name for name, _ in table.columns)
            return TextTable([model, *(f"Test {name}" for name in names)], table.rows)
        return TextTable(
            ["Model", f"Typical test RMSE {unit}", "95% interval", "Worst split"],
            [
                [
                    get_model_title(row.model),
                    format(row.typical, spec),
                    f"{row.low:{spec}} to {row.high:{spec}}",
                    format(row.worst, spec),
                ]
                for row in errors.itertuples()
            ],
        )


class TrainedModelPresenter(Presenter["TrainedModel"]):
    """Presents one of a study's trained models."""

    @property
    def headline(self) -> str:
        model, data = self.result, self.result.data
        error = data.compute_rmse(model.predict(data.table), ~model.training)
        return (
            f"{get_model_title(model.name)}: {data.target} from {', '.join(model.inputs)}. Trained "
            f"on {model.training.sum():,} rows; test RMSE {format_amount(error, data.unit)}."
        )

    def format_repr(self) -> str:
        return self.headline

    def format_equation(self) -> str:
        """Return the instructions for computing a prediction from the model's weights."""
        return format_equation(self.result)

    def draw_figure(self) -> Figure:
        from blastwise.report.figures.study import draw_trained_model

        return draw_trained_model(self.result)

    def write_files(self, directory: Path) -> list[Path]:
        """Write the weights, ``equation.txt`` and, last, ``model.json``. Return their paths."""
        weights = self.result.weights
        return [
            *(write_table(table, directory / f"{name}.csv") for name, table in weights.items()),
            write_atomically(directory / "equation.txt", self.format_equation()),
            self.result.to_site_model().save(directory / "model.json"),
        ]


def write_study(
    study: Study,
    folder: PathLike,
    progress: Progress = show_notebook_progress,
    *,
    figure_width: float | None = None,
    command: str | None = None,
) -> Path:
    """Write the report as HTML and PDF, ``study.json``, ``tables/``, ``figures/`` and ``models/``.

    The files of an earlier study in ``folder`` are deleted if this one has no such file.

    Parameters
    ----------
    study
        The result of ``backbreak_study`` or ``vibration_study``.
    folder
        The output directory.
    progress
        Called with the stage, the steps done and their total. By default a notebook shows a bar.
    figure_width
        The journal's column width in mm, from 80 to 250. By default 178, which is 7 inches.
    command
        The command line to record in the report and in ``study.json``.

    Returns
    -------
    pathlib.Path
        The report.
    """
    directory = Path(folder)
    presenter = StudyPresenter(
        study, has_directory=True, command=command, figure_width=figure_width
    )
    paths = [
        write_table(table, directory / "tables" / f"{name}.csv")
        for name, table in study.tables.items()
    ]
    for name, model in study.models.items():
        if model.is_exportable:
            paths += TrainedModelPresenter(model).write_files(directory / "models" / name)
    paths += presenter.render_figures(progress, directory / "figures")
    files = [path.relative_to(directory).as_posix() for path in paths]
    _remove_stale_files(directory, files)
    write_atomically(directory / RUN_RECORD_NAME, presenter.encode_run_record(files))
    write_atomically(directory / PDF_NAME, presenter.encode_file(".pdf"))
    return write_atomically(directory / REPORT_NAME, presenter.render_report())


def _remove_stale_files(directory: Path, current_files: list[str]) -> None:
    """Delete the output files that the existing ``study.json`` lists, less ``current_files``."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        listed = json.loads((directory / RUN_RECORD_NAME).read_bytes())["files"]
        stale = {directory / name for name in listed if name not in current_files}
        for path in stale.intersection(list_output_paths(directory)):
            path.unlink()
            with suppress(OSError):
                path.parent.rmdir()


def list_output_paths(directory: Path) -> list[Path]:
    """Return the paths that ``write_study`` might overwrite in ``directory``."""
    patterns = ("tables/*", "figures/*", "models/*/*")
    existing = (path for pattern in patterns for path in directory.glob(pattern))
    return [*(directory / name for name in (REPORT_NAME, PDF_NAME, RUN_RECORD_NAME)), *existing]


def validate_figure_width(figure_width: float | None) -> None:
    """Raise unless the figures are legible at this width, in mm."""
    if figure_width is not None and not MIN_WIDTH_MM <= figure_width <= MAX_WIDTH_MM:
        raise BlastwiseError(
            "invalid-option",
            t"{OptionHint('figure_width')} is in mm, from {MIN_WIDTH_MM} to {MAX_WIDTH_MM}, such "
            t"as 90; got {figure_width:g}.",
            field="figure_width",
        )


def _encode_figure(figure: Figure, formats: tuple[str, ...]) -> dict[str, bytes]:
    from matplotlib import rc_context

    from blastwise.report.figures.style import encode_figure

    files = {}
    for image_format in formats:
        # Journals reject Type 3 fonts, which are Matplotlib's default.
        with rc_context({"pdf.fonttype": 42}):
            files[image_format] = encode_figure(figure, image_format, PRINT_DPI)
        # Layout costs more than rendering, so freeze the first one for the other formats.
        # "none" leaves a placeholder engine, and None then removes it, which saves a draw.
        figure.set_layout_engine("none")
        figure.set_layout_engine(None)
    return files
