"""Reads small drill plans, which are written on one line with "|" between their rows."""

from blastwise import read_holes

TIMES = "Hole,Charge,Time|A,5,0|B,5,25|"
TIE_UP = "Hole,Parent,Delay,Charge|A,A,0,5|B,A,17,5|"


def read_plan(directory, text, name="plan.csv", **options):
    (directory / name).write_text(text.replace("|", "\n") + "\n", encoding="utf-8")
    return read_holes(directory / name, **options)


def get_problem_codes(problems):
    """Return each problem's code and hole. The hole is None for a problem of the whole file."""
    return [(problem.code, problem.hole) for problem in problems]
