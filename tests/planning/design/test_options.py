import pytest

import blastwise as bw


def test_presplit_cost_is_shared_by_rows(wall_model):
    option = bw.design(wall_model, 3.5, settings={"presplit": "yes"}).options.iloc[0]
    rock = option["rows"] * option["burden"] * 10 * 50
    holes = 15 * option["specific_drilling"] + 1.5 * option["powder_factor"]
    assert option["cost"] == pytest.approx(holes + (15.75 * 10 * 50 + 900) / rock)


def test_prices_and_floors_change_row_count(wall_model):
    def find_cheapest(**options):
        return bw.design(wall_model, 3, **options).options.iloc[0]

    free, expensive = (find_cheapest(prices=bw.Prices(blast_cost=price)) for price in (0, 50_000))
    assert free["rows"] < expensive["rows"]
    assert find_cheapest(prices=bw.Prices(blast_cost=0), floors=bw.Floors(min_rows=4))["rows"] == 4
    assert find_cheapest(floors=bw.Floors(min_subdrill="0.9m"))["subdrill"] >= 0.9
    assert bw.design(wall_model, 3, floors=bw.Floors(min_rows=9)).blocked_by.name == "min_rows"
