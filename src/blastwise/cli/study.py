"""``blastwise study backbreak`` and ``blastwise study vibration``."""

import shlex
import subprocess
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import App, Parameter

from blastwise.cli.flags import format_flag
from blastwise.cli.output import (
    Jobs,
    Json,
    Seed,
    print_result,
    print_warnings,
    show_progress,
)
from blastwise.cli.reading import ReadingOptions
from blastwise.diagnostics import OptionHint
from blastwise.errors import BlastwiseError
from blastwise.files import reject_input_overwrite, write_atomically

if TYPE_CHECKING:
    from blastwise.studies.driver import Study

command = App(name="study", help="Run a published study on your own records.")
Files = Annotated[list[Path], Parameter(help="The records: files, or a folder.", negative="")]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class StudyOptions:
    """The options of both studies."""

    target: Annotated[str | None, Parameter(help="The role or header to forecast.")] = None
    inputs: Annotated[
        list[str] | None,
        Parameter(name="--input", negative="", help="Use exactly these columns. Repeatable."),
    ] = None
    models: Annotated[
        list[str] | None,
        Parameter(
            name=["--models", "--model"],
            metavar="NAME",
            consume_multiple=True,
            negative="",
            help="Also compare: forest, extra-trees, boosting, neighbours or gaussian-process.",
        ),
    ] = None
    test_rows: Annotated[
        str | None,
        Parameter(
            metavar="ROWS",
            help="The fraction of blasts to test on, such as 0.2, or rows such as 166-235,240.",
        ),
    ] = None
    quick: Annotated[bool, Parameter(negative="", help="The same report on small budgets.")] = False
    repeats: Annotated[
        int | None, Parameter(help="How many splits to compare on: 10, or 5 with --quick.")
    ] = None
    cluster: Annotated[
        str | None, Parameter(metavar="ADDRESS", help="A Dask scheduler on a trusted network.")
    ] = None
    output: Annotated[
        Path | None,
        Parameter(
            name=["--output", "-o"],
            help="The folder to write to and resume from: backbreak-study or vibration-study. Or "
            "one file: the report as .html or .pdf, or the tables as .xlsx.",
        ),
    ] = None
    figure_width: Annotated[
        float | None,
        Parameter(metavar="MM", help="The figures' width in mm, 80 to 250; 178 unless given."),
    ] = None
    seed: Seed = 0
    jobs: Jobs = -1
    json: Json = False


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class BackbreakOptions:
    """The options of the ELMs and their optimisers."""

    paper: Annotated[
        bool,
        Parameter(
            negative="",
            help="As published: 60 neurons, its populations and seagull rule, and PAWN of ELM-LSO.",
        ),
    ] = False
    subject: Annotated[
        str | None,
        Parameter(metavar="MODEL", help="The hybrid of the network, ratio and PAWN figures."),
    ] = None
    only: Annotated[
        str | None,
        Parameter(
            metavar="MODEL", help="Run one hybrid on one split, such as elm-lso (lion swarm)."
        ),
    ] = None
    neurons: Annotated[
        int | None, Parameter(help="The networks' size; chosen on training rows unless given.")
    ] = None
    activation: Annotated[
        Literal["sigmoid", "tanh", "relu", "elu", "gaussian", "sine"],
        Parameter(help="The neurons' function."),
    ] = "sigmoid"
    iterations: Annotated[
        int | None, Parameter(help="The length of each search: 500, or 40 with --quick.")
    ] = None
    populations: Annotated[
        list[str] | None,
        Parameter(
            metavar="SIZE",
            consume_multiple=True,
            negative="",
            help="The sizes to sweep: 30 40 50 60 70 80. pso=60 is for one optimiser.",
        ),
    ] = None
    seagull: Annotated[
        Literal["usual", "printed"] | None,
        Parameter(help="SOA's rule: as usually programmed, or as the paper prints it."),
    ] = None
    swarm_constants: Annotated[
        list[str] | None,
        Parameter(
            metavar="OPTIMISER.NAME=VALUE",
            consume_multiple=True,
            negative="",
            help="An optimiser's constant, such as pso.c1=1.5. Repeatable.",
        ),
    ] = None
    pawn_statistic: Annotated[
        Literal["max", "mean", "median"], Parameter(help="How PAWN sums up an input's intervals.")
    ] = "max"

    def to_keywords(self) -> dict[str, Any]:
        """Return these options as the study function's keyword arguments."""
        parsed = {
            "populations": self._parse_populations(),
            "swarm_constants": self._parse_constants(),
        }
        return asdict(self) | parsed

    def _parse_populations(self) -> dict[str, list[int]]:
        from blastwise.swarm import PAPER_METHODS

        sizes: dict[str, list[int]] = {}
        for entry in self.populations or []:
            optimiser, _, size = entry.rpartition("=")
            if not size.strip().isdecimal():
                raise BlastwiseError(
                    "invalid-option",
                    f"Cannot use --populations {entry!r}. Write sizes such as 30 50, or pso=60.",
                )
            sizes.setdefault(optimiser.lower(), []).append(int(size))
        common = sizes.pop("", None)
        return (dict.fromkeys(PAPER_METHODS, common) if common else {}) | sizes

    def _parse_constants(self) -> dict[str, dict[str, float]]:
        constants: dict[str, dict[str, float]] = {}
        for entry in self.swarm_constants or []:
            try:
                key, value = entry.lower().split("=")
                optimiser, name = key.strip().split(".")
                constants.setdefault(optimiser, {})[name.replace("-", "_")] = float(value)
            except ValueError as error:
                raise BlastwiseError(
                    "invalid-option",
                    f"Cannot use --swarm-constants {entry!r}. Write it as pso.c1=1.5.",
                ) from error
        return constants


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class VibrationOptions:
    """The options of the SVR searches."""

    paper: Annotated[
        bool,
        Parameter(negative="", help="As published: three kernels on raw values, and the site law."),
    ] = False
    only: Annotated[
        str | None,
        Parameter(metavar="MODEL", help="Run one kernel on one split, such as svr-rbf."),
    ] = None
    candidates: Annotated[
        int | None, Parameter(help="The settings that a kernel tries: 1000, or 100 with --quick.")
    ] = None
    folds: Annotated[
        int | None,
        Parameter(help="The folds that score one: ten, three times over, or five with --quick."),
    ] = None

    def to_keywords(self) -> dict[str, Any]:
        """Return these options as the study function's keyword arguments."""
        return asdict(self)


@command.command(name="backbreak")
def run_backbreak_study(
    files: Files,
    /,
    *,
    options: StudyOptions | None = None,
    protocol_options: BackbreakOptions | None = None,
    reading: ReadingOptions | None = None,
) -> None:
    """ELMs tuned by six swarms (Li and others, 2022), for backbreak or any other target."""
    from blastwise.studies.backbreak import backbreak_study

    protocol_options = protocol_options or BackbreakOptions()
    _run_study("backbreak", backbreak_study, files, options, protocol_options, reading)


@command.command(name="vibration")
def run_vibration_study(
    files: Files,
    /,
    *,
    options: StudyOptions | None = None,
    protocol_options: VibrationOptions | None = None,
    reading: ReadingOptions | None = None,
) -> None:
    """Three SVR kernels against the site law (Nguyen, 2019), for PPV or airblast."""
    from blastwise.studies.vibration import vibration_study

    protocol_options = protocol_options or VibrationOptions()
    _run_study("vibration", vibration_study, files, options, protocol_options, reading)


def _format_command_line(kind: str, files: list[Path], *groups: Any) -> str:
    """Return a command that repeats the study, with the options that differ from the default."""
    arguments = ["blastwise", "study", kind, *map(str, files)]
    for group in groups:
        for name, value in vars(group).items():
            if value == getattr(type(group), name):
                continue
            option = format_flag(OptionHint(name))
            for item in value if isinstance(value, list | tuple) else [value]:
                arguments += [option] if item is True else [option, str(item)]
    return subprocess.list2cmdline(arguments) if sys.platform == "win32" else shlex.join(arguments)


def _run_study(
    kind: str,
    study_function: Callable[..., Study],
    files: list[Path],
    options: StudyOptions | None,
    protocol_options: BackbreakOptions | VibrationOptions,
    reading: ReadingOptions | None,
) -> None:
    from blastwise.compiled import register_compile_listener
    from blastwise.report.study import (
        StudyPresenter,
        list_output_paths,
        validate_figure_width,
        write_study,
    )

    options = options or StudyOptions()
    reading = reading or ReadingOptions()
    validate_figure_width(options.figure_width)
    records = reading.read(files)
    output = options.output or Path(f"{kind}-study")
    suffix = output.suffix.lower()
    has_directory = suffix not in StudyPresenter.suffixes or output.is_dir()
    reject_input_overwrite(list_output_paths(output) if has_directory else [output], records.paths)
    report_options: dict[str, Any] = {
        "figure_width": options.figure_width,
        "command": _format_command_line(kind, files, options, protocol_options, reading),
    }
    with show_progress() as progress, register_compile_listener(progress):
        study = study_function(
            records,
            options.target,
            options.inputs,
            models=options.models,
            test_rows=options.test_rows,
            quick=options.quick,
            repeats=options.repeats,
            random_state=options.seed,
            n_jobs=options.jobs,
            cluster=options.cluster,
            folder=output if has_directory else None,
            progress=progress,
            **protocol_options.to_keywords(),
        )
        if has_directory:
            report_path = write_study(study, output, progress, **report_options)
        else:
            progress("Writing the report", 0, 1)
            content = StudyPresenter(study, **report_options).encode_file(suffix)
            report_path = write_atomically(output, content)
    print_warnings(study.warnings)
    print_result(StudyPresenter(study, report_path, has_directory=has_directory), json=options.json)
