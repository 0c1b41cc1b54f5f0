"""Shows the keyword options that a public function forwards, which are declared only once."""

import inspect
import re
from annotationlib import Format
from collections.abc import Callable, Collection
from typing import Any

_PARAMETERS_SECTION = re.compile(r"^Parameters\n-+\n((?:.+\n?)+)", re.MULTILINE)
_PARAMETER_ENTRY = re.compile(r"^(\S.*)\n((?: +.+\n?)+)", re.MULTILINE)


def forward_keywords[Function: Callable[..., Any]](
    *targets: Callable[..., Any], exclude: Collection[str] = ()
) -> Callable[[Function], Function]:
    """Declare that a function passes its ``**options`` on to ``targets``.

    In the function's signature, ``**options`` is replaced by the targets' optional parameters,
    less ``exclude``, and their descriptions are added to its NumPy-style docstring. ``help`` and a
    notebook's completion then list every keyword. Calls are not intercepted.

    >>> def read(path, *, sheet=None, encoding="utf-8"): ...
    >>> @forward_keywords(read, exclude=["sheet"])
    ... def count_rows(path, **options): ...
    >>> print(inspect.signature(count_rows))
    (path, *, encoding='utf-8')
    """

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function, annotation_format=Format.STRING)
        parameters = {
            name: parameter
            for name, parameter in signature.parameters.items()
            if parameter.kind is not parameter.VAR_KEYWORD
        }
        descriptions = ""
        for target in targets:
            target_signature = inspect.signature(target, annotation_format=Format.STRING)
            added = {
                name: parameter.replace(kind=parameter.KEYWORD_ONLY)
                for name, parameter in target_signature.parameters.items()
                if parameter.default is not parameter.empty
                and name not in parameters
                and name not in exclude
            }
            parameters |= added
            descriptions += _extract_descriptions(target, added)
        vars(function)["__signature__"] = signature.replace(parameters=list(parameters.values()))
        function.__doc__ = _add_descriptions(inspect.getdoc(function) or "", descriptions)
        return function

    return decorate


def _extract_descriptions(target: Callable[..., Any], names: Collection[str]) -> str:
    """Return the entries of the Parameters section of ``target`` that describe ``names``."""
    section = _PARAMETERS_SECTION.search(inspect.getdoc(target) or "")
    entries = ""
    for entry_names, description in _PARAMETER_ENTRY.findall(section[1] if section else ""):
        if selected := [name for name in entry_names.split(", ") if name in names]:
            entries += f"{', '.join(selected)}\n{description.rstrip()}\n"
    return entries


def _add_descriptions(docstring: str, descriptions: str) -> str:
    if section := _PARAMETERS_SECTION.search(docstring):
        before, after = docstring[: section.end()], docstring[section.end() :]
        return f"{before.rstrip()}\n{descriptions}{after}"
    return f"{docstring}\n\nParameters\n----------\n{descriptions}"
