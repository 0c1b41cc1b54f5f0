from tests.records.conftest import read, write

__all__ = ["read", "write"]
