"""`load`, which opens a model from its file or from a site."""

from pathlib import Path

from blastwise.files import PathLike
from blastwise.forecasting import model_file
from blastwise.forecasting.model import SiteModel
from blastwise.site import is_site
from blastwise.site.api import Site


def load(path: PathLike) -> SiteModel:
    """Open a model. Opening one never runs code.

    Parameters
    ----------
    path
        A model file, the folder that holds one, or a site's folder, for its model of PPV.

    Returns
    -------
    SiteModel

    Examples
    --------
    >>> import tempfile
    >>> from blastwise import examples, fit
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     model = fit(examples.vibration_records(), model="usbm")
    ...     load(model.save(Path(directory, "model.json"))).chosen
    'usbm'
    """
    return Site(path).model() if is_site(Path(path)) else model_file.load_model_file(path)
