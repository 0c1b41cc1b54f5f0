"""Messages as data: text with option hints, and diagnostics, which add a code.

The library names an option by its Python keyword. Each interface renders the hint in its own way:
as a keyword argument, a command-line flag or a form control.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from string.templatelib import Interpolation, Template, convert
from typing import Any, Self

_PLACEHOLDERS = ("HEADER", "LEVEL", "NAME", "UNIT", "VALUE", "X,Y", "True")

type Text = str | Template
"""A plain string, a ``Message``, or a template string that interpolates hints and messages."""


@dataclass(frozen=True)
class OptionHint:
    """An option that resolves a diagnostic, by its Python keyword, with the value to give it.

    ``role`` is the key of an option that takes one value per role, such as ``columns``. A value in
    capitals, such as ``HEADER``, is a placeholder for one that only the user knows.

    >>> hints = [("units", "metric"), ("columns", "MIC", "charge"), ("limit",)]
    >>> print(*(OptionHint(*arguments) for arguments in hints))
    units="metric" columns={"charge": "MIC"} `limit`
    """

    option: str
    value: str = ""
    role: str = ""

    def __str__(self) -> str:
        value = self.value if re.fullmatch(r"[\d.]+|True", self.value) else f'"{self.value}"'
        if self.role:
            return f'{self.option}={{"{self.role}": {value}}}'
        if self.value == "X,Y":
            return f"{self.option}=(X, Y)"
        return f"{self.option}={value}" if self.value else f"`{self.option}`"

    @property
    def literal_value(self) -> str:
        """The value, or an empty string if it is a placeholder."""
        return "" if self.value in _PLACEHOLDERS else self.value


class Message(str):
    """Text that keeps its option hints as data. As a string it names Python keywords.

    Nest one message in another with a template string: an f-string would discard the hints.

    >>> message = Message(t"No unit is stated. Add {OptionHint('units', 'us')}.")
    >>> print(Message(t"log.csv: {message}").render_text(lambda hint: hint.option.upper()))
    log.csv: No unit is stated. Add UNITS.
    """

    parts: tuple[str | OptionHint, ...]

    def __new__(cls, text: Text) -> Self:
        parts = tuple(_split_parts(text))
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = parts
        return message

    @property
    def hints(self) -> list[OptionHint]:
        """The option hints, in the order of the text."""
        return [part for part in self.parts if isinstance(part, OptionHint)]

    def with_text(self, text: Text) -> Message:
        """Return a message of the same kind with other text."""
        return Message(text)

    def replace_parts(self, replace: Callable[[str | OptionHint], str | OptionHint], /) -> Message:
        """Return a message of the same kind with ``replace`` applied to each text run and hint."""
        return self.with_text(join_messages("", map(replace, self.parts)))

    def render_text(
        self, format_hint: Callable[[OptionHint], str], format_text: Callable[[str], str] = str
    ) -> str:
        """Return the text with ``format_hint`` applied to hints and ``format_text`` to the rest."""
        return "".join(
            format_hint(part) if isinstance(part, OptionHint) else format_text(part)
            for part in self.parts
        )


class Diagnostic(Message):
    """A note, a warning or an error. Code and tests match its ``code``, never its text.

    ``is_ignored_input`` marks one that names something which the user gave and that was not used.

    >>> diagnostic = Diagnostic("missing-limit", t"There is no limit. Add {OptionHint('limit')}.")
    >>> add_prefix("log.csv: ", diagnostic).code
    'missing-limit'
    """

    code: str
    is_ignored_input: bool

    def __new__(cls, code: str, text: Text, *, is_ignored_input: bool = False) -> Self:
        diagnostic = super().__new__(cls, text)
        diagnostic.code, diagnostic.is_ignored_input = code, is_ignored_input
        return diagnostic

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.code, str(self)

    def with_text(self, text: Text) -> Diagnostic:
        """Return a diagnostic with the same code and other text."""
        return Diagnostic(self.code, text, is_ignored_input=self.is_ignored_input)


def _split_parts(text: Text | OptionHint) -> Iterator[str | OptionHint]:
    if isinstance(text, Message):
        yield from text.parts
    elif not isinstance(text, Template):
        yield text
    else:
        for item in text:
            yield from _split_parts(item if isinstance(item, str) else _evaluate_field(item))


def _evaluate_field(field: Interpolation) -> Text | OptionHint:
    """Return a hint or nested text as it is, and any other value as an f-string formats it."""
    value = convert(field.value, field.conversion)
    if isinstance(value, Message | OptionHint | Template):
        return value
    return format(value, field.format_spec)


def join_messages(separator: str, items: Iterable[Text | OptionHint]) -> Message:
    """Return ``separator.join(items)`` with the hints kept."""
    fields = [field for item in items for field in (separator, Interpolation(item))]
    return Message(Template(*fields[1:]))


def add_prefix(prefix: str, note: str) -> Message:
    """Return ``prefix`` followed by ``note``, with the note's hints and its code, if it has one."""
    text = t"{prefix}{note}"
    return note.with_text(text) if isinstance(note, Message) else Message(text)


def format_plain_text(message: str) -> str:
    """Return a message for a report or a file, which is the same from every interface.

    The reader of a report has no options to set, so a later sentence with a hint is left out.

    >>> hint = OptionHint("date_order", "mdy")
    >>> format_plain_text(Message(t"Dates are read day first. Add {hint}."))
    'Dates are read day first.'
    >>> format_plain_text(Message(t"Add {hint}."))
    'Add “date order: mdy”.'
    """

    def format_label(hint: OptionHint) -> str:
        name = " of ".join(filter(None, (hint.option, hint.role))).replace("_", " ")
        return f"“{name}: {hint.literal_value}”" if hint.literal_value else f"“{name}”"

    if not isinstance(message, Message):
        return message
    first, *others = re.split(r"(?<=\.) (?=[A-Z\0])", message.render_text(lambda _: "\0"))
    if "\0" in first:
        return message.render_text(format_label)
    return " ".join([first, *(sentence for sentence in others if "\0" not in sentence)])


def get_codes(notes: Iterable[str]) -> list[str]:
    """Return the code of each diagnostic among ``notes``."""
    return [note.code for note in notes if isinstance(note, Diagnostic)]


def select_ignored_input_notes(notes: Iterable[str]) -> list[Diagnostic]:
    """Return the diagnostics that name something which the user gave and that was not used."""
    return [note for note in notes if isinstance(note, Diagnostic) and note.is_ignored_input]
