"""A site: a directory of receptors, permits, records and forecasts, with a revision history."""

from pathlib import Path

SETTINGS_FILE = "site.toml"


def is_site(path: Path) -> bool:
    """Return whether ``path`` is a site's directory."""
    return (path / SETTINGS_FILE).is_file()
