"""Reads the text columns that reports quote: a calibration date, a cause and an action."""

import pandas as pd

from blastwise.io.keywords import get_description_headers, tokenize_text
from blastwise.io.parsers.cells import get_cell_text
from blastwise.records import Records


def read_descriptions(records: Records) -> pd.DataFrame:
    """Return each row's ``calibration``, ``cause`` and ``action`` as written, or "".

    A date stays text, so its day and month cannot be exchanged.
    """
    headers = {frozenset(tokenize_text(str(header))): header for header in records.raw}
    descriptions = records.metadata.reindex(
        index=records.raw.index, columns=list(get_description_headers()), fill_value=""
    )
    for name, aliases in get_description_headers().items():
        for alias in reversed(aliases):
            if header := headers.get(frozenset(tokenize_text(alias))):
                texts = records.raw[header].astype(object).map(get_cell_text)
                descriptions[name] = texts.where(texts.ne(""), descriptions[name])
    return descriptions
