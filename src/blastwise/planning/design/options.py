"""The option groups of a design, and the costs that they resolve to.

A bare number is in the records' unit.
"""

import math
from dataclasses import dataclass

import numpy as np

from blastwise.arrays import Floats
from blastwise.diagnostics import OptionHint
from blastwise.errors import BlastwiseError
from blastwise.formatting import format_amount, format_number
from blastwise.io.parsers.cells import NO
from blastwise.planning.design.bench import Patterns
from blastwise.quantities import read_amount
from blastwise.units import CUBIC_YARD, FOOT, POUND

DRILLING_COST, EXPLOSIVE_COST = 15.0, 1.5
"""Round figures, per m and per kg. Only the prices' ratios affect which patterns are chosen."""
PRESPLIT_DRILLING, PRESPLIT_CHARGE = 1.0, 0.5
"""Round figures for 1 m² of presplit wall: m of hole, and kg of explosive."""
BLAST_COST_IN_DRILLING = 60.0
"""The default cost of a blast, in m of hole, so that it suits any currency."""
BLAST_LENGTH = 50.0


@dataclass(frozen=True, kw_only=True)
class Bench:
    """The quantities that a design holds fixed. Anything left out comes from the records.

    Parameters
    ----------
    bench_height
        Such as 12m.
    hole_diameter
        Such as 127mm.
    explosive_density
        Such as 0.85g/cm3.
    holes_per_delay
        Inferred, or else 1, unless given. Two decks are 0.5.
    rock_density
        Such as 2.6t/m3. It is needed only if the powder factor is by weight of rock.
    decks
        The separately fired charges in a hole, from 1 to 4. A site's design takes the fewest that
        meet its vibration limits.
    blast_length
        Along the wall; 50m unless given. It sets how much rock shares the cost of a blast.

    Examples
    --------
    >>> bench = Bench(bench_height="12m", hole_diameter="127mm")
    """

    bench_height: float | str | None = None
    hole_diameter: float | str | None = None
    explosive_density: float | str | None = None
    holes_per_delay: float | None = None
    rock_density: float | str | None = None
    decks: float | str | None = None
    blast_length: float | str | None = None


@dataclass(frozen=True, kw_only=True)
class Floors:
    """Lower bounds that guard against unbroken rock, flyrock and toe.

    Parameters
    ----------
    min_powder_factor
        Such as 0.4kg/m3. Unless given, the 5th percentile of past blasts.
    min_stemming
        A length. Unless given, the 5th percentile of the past ratios to burden.
    min_subdrill
        A length. Unless given, the 5th percentile of past blasts.
    min_rows
        The fewest rows that are worth firing. Unless given, the fewest recorded.

    Examples
    --------
    >>> floors = Floors(min_stemming="3m")
    """

    min_powder_factor: float | str | None = None
    min_stemming: float | str | None = None
    min_subdrill: float | str | None = None
    min_rows: float | str | None = None


@dataclass(frozen=True, kw_only=True)
class Prices:
    """The unit prices of a pattern, in any one currency.

    Parameters
    ----------
    drilling_cost
        Per m (15 unless given), or per ft (4.57) in US records.
    explosive_cost
        Per kg (1.5 unless given), or per lb (0.68) in US records.
    presplit_cost
        Per m² of wall, or per ft². Unless given, that of 1 m of hole and 0.5 kg of explosive a m².
    blast_cost
        For each blast, whatever its size. Unless given, that of drilling 60 m.

    Examples
    --------
    >>> prices = Prices(drilling_cost=22, explosive_cost=1.8)
    """

    drilling_cost: float | None = None
    explosive_cost: float | None = None
    presplit_cost: float | str | None = None
    blast_cost: float | str | None = None


@dataclass(frozen=True, kw_only=True)
class Rock:
    """The constants of the published formulas. The defaults are for ANFO in medium to hard rock.

    Parameters
    ----------
    rock_factor
        Of Kuz-Ram, from 0.8 to 22.
    weight_strength
        Of the explosive, where ANFO has 100.
    block_size
        Of the rock in situ. No fragment is larger than it, the burden or the spacing.
    oversize
        The size above which a fragment is oversize.
    flyrock_constant
        Of Richards and Moore: 13.5 in soft rock, and 27 in hard.
    critical_ppv
        The PPV at which the rock is damaged.

    Examples
    --------
    >>> rock = Rock(rock_factor=10, oversize="0.8m")
    """

    rock_factor: float = 7.0
    weight_strength: float = 100.0
    block_size: float | str | None = None
    oversize: float | str = "1m"
    flyrock_constant: float = 27.0
    critical_ppv: float | str = "1000mm/s"


@dataclass(frozen=True, kw_only=True)
class Trim:
    """The rows along the wall, behind the production rows.

    Parameters
    ----------
    buffer
        Add a buffer row: closer holes with a decoupled charge and no subdrill.
    presplit
        Add a presplit row on the wall, and a buffer row in front of it.
    stand_off
        The distance from the wall to the last charged row. Unless given, 0.4 burdens for a buffer.
    trim_diameter
        Of the buffer and presplit holes. Unless given, that of the production holes.

    Examples
    --------
    >>> trim = Trim(presplit=True, stand_off="1.5m")
    """

    buffer: bool = False
    presplit: bool = False
    stand_off: float | str | None = None
    trim_diameter: float | str | None = None


def parse_bounded_option(
    option: str, value: float | str, low: float, high: float, unit: str | None = None
) -> float:
    """Return an option's value in ``unit``, or raise if it is not from ``low`` to ``high``."""
    number = read_amount(value, option, unit)
    if not low <= number <= high:
        raise BlastwiseError(
            "invalid-option",
            t"{OptionHint(option)} must be from {format_number(low)} to "
            t"{format_amount(high, unit)}; got {value}.",
            field=option,
        )
    return number


@dataclass(frozen=True)
class Costs:
    """The price of 1 m of ``drilling``, 1 kg of ``explosive``, 1 m² of ``presplit``, a ``blast``.

    ``blast_length`` is along the wall, in m. With ``is_us``, all are for ft and lb.
    """

    drilling: float
    explosive: float
    presplit: float
    blast: float
    blast_length: float
    is_us: bool

    def compute_pattern_costs(self, patterns: Patterns) -> Floats:
        """Return each pattern's cost per m³ of rock, or per yd³ with ``is_us``."""
        length, mass, volume = (FOOT, POUND, CUBIC_YARD) if self.is_us else (1, 1, 1)
        drilled = patterns["specific_drilling"] / length
        loaded = patterns["powder_factor"] / mass
        costs = self.drilling * drilled + self.explosive * loaded
        if "rows" in patterns:
            # The cost of 1 m² of wall is shared by the rock of all the rows in front of it.
            wall_costs = self.blast / (self.blast_length * length * patterns["bench_height"])
            if "presplit" in patterns:
                wall_costs += np.where(patterns["presplit"] == NO, 0, self.presplit / length**2)
            costs += wall_costs / (patterns["rows"] * patterns["burden"])
        return volume * costs


def resolve_costs(prices: Prices, blast_length: float | str | None, *, is_us: bool) -> Costs:
    """Return ``prices`` with the defaults, which are the same in either system of units."""
    length, mass = (FOOT, POUND) if is_us else (1, 1)
    drilling = DRILLING_COST * length if prices.drilling_cost is None else prices.drilling_cost
    explosive = EXPLOSIVE_COST * mass if prices.explosive_cost is None else prices.explosive_cost
    if not (drilling >= 0 and explosive >= 0 and 0 < drilling + explosive < math.inf):
        raise BlastwiseError(
            "invalid-option",
            t"{OptionHint('drilling_cost')} and {OptionHint('explosive_cost')} must be zero or "
            t"more, and not both zero; got {drilling:g} and {explosive:g}.",
            field="explosive_cost" if drilling >= 0 else "drilling_cost",
        )
    wall_length = BLAST_LENGTH / length
    if blast_length is not None:
        wall_length = read_amount(blast_length, "blast_length", "ft" if is_us else "m")
    if wall_length <= 0:
        raise BlastwiseError(
            "invalid-option",
            t"{OptionHint('blast_length')} must be above zero; got {blast_length}.",
            field="blast_length",
        )
    presplit = drilling / length * PRESPLIT_DRILLING + explosive / mass * PRESPLIT_CHARGE
    blast = drilling / length * BLAST_COST_IN_DRILLING
    return Costs(
        drilling=drilling,
        explosive=explosive,
        presplit=_parse_price("presplit_cost", prices.presplit_cost, presplit * length**2),
        blast=_parse_price("blast_cost", prices.blast_cost, blast),
        blast_length=wall_length,
        is_us=is_us,
    )


def _parse_price(option: str, value: float | str | None, default: float) -> float:
    price = default if value is None else read_amount(value, option, None)
    if price < 0:
        raise BlastwiseError(
            "invalid-option",
            t"{OptionHint(option)} must be zero or more; got {value}.",
            field=option,
        )
    return price
