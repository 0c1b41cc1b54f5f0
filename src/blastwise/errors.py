"""The exceptions that blastwise raises on purpose."""

from typing import Any

from blastwise.diagnostics import Diagnostic, Text


class BlastwiseError(ValueError):
    """Input that is refused. The message names the cause and how to correct it.

    ``code`` identifies the kind of error, and ``diagnostic`` is the message with its option hints.
    ``field`` names the option or role at fault, so that a form can show the message beside it.
    """

    def __init__(self, code: str, text: Text, field: str | None = None) -> None:
        self.code = code
        self.diagnostic = Diagnostic(code, text)
        self.field = field
        super().__init__(self.diagnostic)

    def __reduce__(self) -> tuple[Any, ...]:
        # Errors cross process boundaries, and the default passes only the message to __init__.
        return type(self), (self.code, self.diagnostic, self.field)


class RecordsError(BlastwiseError):
    """A file or table cannot be read as records."""


class UnitError(BlastwiseError):
    """A unit is unknown, unstated or of the wrong kind."""


class NotEnoughDataError(BlastwiseError):
    """The records cannot support the answer that was asked for."""


class ModelFileError(BlastwiseError):
    """A model file is damaged or comes from a newer release."""
