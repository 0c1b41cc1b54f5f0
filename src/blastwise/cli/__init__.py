"""The command line. A command's module is imported only when that command runs."""

import gc
import os
import sys
import traceback
from collections.abc import Sequence

from cyclopts import App, CycloptsError

from blastwise.cli.flags import format_diagnostics
from blastwise.cli.terminal import configure_transliteration, expand_wildcards, is_broken_pipe
from blastwise.errors import BlastwiseError
from blastwise.version import __version__

COMMANDS = {
    "example": "Write the synthetic example files.",
    "init": "Make a site: a folder for the receptors, the permit, records and forecasts.",
    "startup": "Plan a new site's trial blasts, with their risks and monitors.",
    "plan": "Say whether a shot is a go, and give its largest charge.",
    "add": "Add readings to a site, judge them, and fit its models again.",
    "cancel": "Mark an issued or logged blast as not fired.",
    "history": "List every change to a site.",
    "undo": "Take a change out of a site, as a new revision.",
    "estimate": "Estimate what a recorded blast did at a house.",
    "inspect": "Show how records are read, and every problem in them.",
    "fit": "Compare models on held-out blasts; write the best and its report.",
    "predict": "Forecast planned blasts, with an upper bound.",
    "charge": "Find the largest charge per delay that meets the limits.",
    "check": "Judge readings against a limit or a permit, or give a site's return.",
    "holes": "Read a drill plan: its charge per delay, and the holes that make it.",
    "retime": "Search for firing times that shake the receptors less.",
    "waveform": "Measure a seismograph's waveform, and judge every half cycle.",
    "limits": "List the limits that come with blastwise.",
    "design": "Find drillable patterns that meet a backbreak target.",
    "map": "Draw vibration and allowed-charge contours.",
    "study": "Run a published study on your own records.",
    "serve": "Open the local web page.",
}
EXIT_INVALID_INPUT = 2
EXIT_INTERNAL_ERROR = 70
EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141


def run(arguments: Sequence[str]) -> int:
    """Run one command and return its exit status."""
    app = App(
        name="blastwise",
        help="Forecasts and decisions from a site's own blast records.",
        version=__version__,
        help_format="plaintext",
        result_action="return_value",
    )
    for order, (name, summary) in enumerate(COMMANDS.items()):
        app.command(f"blastwise.cli.{name}:command", name=name, help=summary, sort_key=order)
    try:
        return int(app(arguments, exit_on_error=False) or 0)
    except CycloptsError:
        return EXIT_INVALID_INPUT
    except BlastwiseError as error:
        print(f"blastwise: {format_diagnostics(error.diagnostic)}", file=sys.stderr)
        return EXIT_INVALID_INPUT
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except Exception as error:
        if is_broken_pipe(error):
            raise
        # An uncaught exception exits with status 1, which here means that a limit is exceeded.
        traceback.print_exc()
        print("blastwise: this is a fault in blastwise, and no answer was given.", file=sys.stderr)
        return EXIT_INTERNAL_ERROR


def main() -> None:
    """Run the command in ``sys.argv``."""
    for stream in (sys.stdout, sys.stderr):
        configure_transliteration(stream)
    # Imports create many objects and no garbage. Cycle collection during the imports and at exit
    # would take a fifth of a typical command's time.
    gc.set_threshold(500_000)
    try:
        status = run(expand_wildcards(sys.argv[1:]) if sys.platform == "win32" else sys.argv[1:])
        sys.stdout.flush()
    except OSError as error:
        if not is_broken_pipe(error):
            raise
        # Python flushes stdout again at exit, which would print a second BrokenPipeError.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = EXIT_BROKEN_PIPE
    gc.freeze()
    sys.exit(status)
