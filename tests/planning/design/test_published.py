import numpy as np

from blastwise.planning.design.published import Calibration


def draw_patterns(random, count):
    spans = {"burden": (3, 4), "spacing": (4, 5), "stemming": (2.5, 3.5), "subdrill": (0.5, 1)}
    patterns = {role: random.uniform(*span, count) for role, span in spans.items()}
    return patterns | {
        "loading_density": np.full(count, 10.0),
        "bench_height": np.full(count, 12.0),
    }


def test_calibrated_bound_holds_on_new_blasts_and_widens_away_from_the_records():
    random, held = np.random.default_rng(0), []
    for count in (1, 3, 6, 12, 30) * 12:
        slope, noise = random.normal(0, 1.5), random.uniform(0.1, 0.3)
        past, new = draw_patterns(random, count), draw_patterns(random, 50)
        past_ratios, new_ratios = (
            slope * np.log(burdens) + random.normal(0, noise, len(burdens))
            for burdens in (past["burden"], new["burden"])
        )
        calibration = Calibration(past, past_ratios)
        mean, deviation = calibration.predict(new)
        held.append(np.mean(new_ratios <= mean + 1.645 * deviation))
        far_deviation = calibration.predict(new | {"burden": 2 * new["burden"]})[1]
        assert (far_deviation > deviation).all()
    assert 0.93 <= np.mean(held) <= 0.99
