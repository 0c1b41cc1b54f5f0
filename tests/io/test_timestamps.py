import pandas as pd

import blastwise as bw


def test_month_names_in_other_languages():
    months = {"März": 3, "Okt.": 10, "juin": 6, "juil.": 7, "août": 8, "maggio": 5, "KASIM": 11}
    months |= {"Şubat": 2, "Aralık": 12}
    log = pd.DataFrame({"Date": [f"3 {name} 2025" for name in months], "PPV": 1})
    assert bw.read_records(log).table["date"].dt.month.tolist() == [*months.values()]
