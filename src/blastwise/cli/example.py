"""``blastwise example``."""

from pathlib import Path


def command(directory: Path) -> None:
    """Write the synthetic example files.

    Parameters
    ----------
    directory
        The folder for two tables of records, and for a site with its next week and wall blast.
    """
    from blastwise.examples import write_examples
    from blastwise.site.example import write_example_site

    for name, path in write_examples(directory).items():
        print(f"Wrote synthetic {name} records to {path}")
    for name, path in write_example_site(directory).items():
        print(f"Wrote a synthetic {name} to {path}")
