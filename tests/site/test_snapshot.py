import numpy as np
import pandas as pd

import blastwise as bw
from tests.site.helpers import save_table


def test_check_uses_stored_waveforms(tmp_path):
    """A slow swell under a fast peak passes DIN's curve by its peak, and not by its waveform."""
    time = np.arange(2048) / 1024
    fast, slow = (
        size * np.sin(2 * np.pi * hertz * time) * (abs(time - centre) < 0.1)
        for size, hertz, centre in ((9, 60, 0.3), (7, 5, 0.9))
    )
    site = bw.Site.create(tmp_path / "site", limit="din4150-dwelling")
    statuses = {}
    for name, trace in (("swell", fast + slow), ("cut", np.roll(fast / 2, 1700))):
        channels = {
            f"{axis} (mm/s)": trace * gain
            for axis, gain in (("Tran", 1), ("Vert", 0.3), ("Long", 0.2))
        }
        path = save_table(pd.DataFrame({"Time (s)": time} | channels), tmp_path / f"{name}.csv")
        statuses[name] = site.add(path).verdict
        path.unlink()
    assert statuses == {"swell": "exceeds", "cut": "cannot_compare"}
    assert site.check().readings["status"].tolist() == list(statuses.values())
