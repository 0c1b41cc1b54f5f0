"""Assertions that the tests share."""

import pytest

from blastwise.errors import BlastwiseError


def raises_code(code, field=None):
    """Expect a ``BlastwiseError`` with this code and, if it is given, this field."""
    return pytest.raises(
        BlastwiseError, check=lambda error: error.code == code and field in (None, error.field)
    )
