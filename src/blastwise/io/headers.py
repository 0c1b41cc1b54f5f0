"""The header matcher: the roles that one header may name, and its unit.

A header is split into a name and a unit, and the name into standard words. Three passes follow,
and the first that finds a role wins:

1. Exact: the words contain an alias, and every other word is neutral.
2. Fuzzy: unknown words are accepted around a main quantity whose unit is stated.
3. Both again, with plurals made singular and as-built qualifiers removed.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from blastwise.io.keywords import (
    ALIASES,
    NEUTRAL,
    NOT_READINGS,
    PARTIAL_LANGUAGE_TERMS,
    build_alternation,
    get_terms,
    normalize_text,
    normalize_token,
    split_words,
    tokenize_text,
)
from blastwise.quantities import AIRBLAST, LIMITED_OUTCOMES, QUANTITIES, get_outcome
from blastwise.units import UNITS, find_unit

type Roles = tuple[str, ...]
type Tokens = frozenset[str]

PARSED = "parsed "
"""The prefix of the headers that ``Records.cleaned`` adds."""
RATE = re.compile(r"\b(?:[mcdkuµμn]?m|ft|in)\s*(?:/\s*\w+|[·.]\s*s\S*)")
"""Text in the form of a unit of velocity, known or not."""
PPV_TOKENS = frozenset(("ppv", "vpp", "pvs"))

_MAX_HEADER_LENGTH = 200
_BRACKETS = re.compile(r"[(\[{]([^()\[\]{}]*)[)\]}]")
_WEIGHTING = re.compile(r"(?i)(db|pa|psi)\s*\(\s*(l|z|lin|a|c)(?:ear)?(?:[ ,]*peak)?\s*\)")
_MASS_PER = re.compile(
    r"(?i)(?<![a-z])(?P<unit>kgs?|lbs?|pounds|kilos)[\s_]*(?:/|per|por)[\s_]*"
    r"(?P<divisor>d|delay|retardo|espera|hole|taladro|furo|blast)(?![a-z])"
)
_REWRITES = (
    (_WEIGHTING, r"\1\2"),  # "dB(L)" is one unit.
    (r"(?<=[a-z])(?<![Tt]ime)(?<![Dd]elay)\(s\)", ""),  # "Hole(s)" is not in seconds.
    (r"(?i)(\bat|@) ?max(imum)?\b", "at peak"),
    (r"(?i)(?:/|\b(?:per|in|within)\b)\s*8\s*ms\b(?:\s*delay)?", " per delay"),
    (r"(?i)\bpr[eé][ _-](?=split|shear|corte|fissur)", "pre"),
    (r"(?i)(rqd|gsi)[\s_,(\[]*(?:%|pct|percent)[)\]]?", r"\1"),
    (r"(?i)(of[ _]row)\b", r"\1s"),
    (r"\b(?:[A-Z]\.){2,}[A-Z]\b\.?", lambda initials: initials[0].replace(".", "")),
)
"""Patterns and replacements, applied in this order, that standardise a header's notation."""
_SCALED_DISTANCE_UNIT = re.compile(r"(?i)\b(?:m|ft)\s*/\s*[(√]*\s*(?:kg|lb)")
_MASS_PER_LENGTH = re.compile(r"(?i)\b(?:kgs?|lbs?)\s*/\s*(?:m|ft)\b")
_RATIO_SEPARATOR = re.compile(r"(?i)[/:]|[\s_-](?:over|to|per)[\s_-]")
_PERCENT = re.compile(
    r"(?i)(?<!\d)(?<!\d )(?:%|(?<![a-z])(?:pct|per ?cent(?:age)?|porcenta(?:je|gem))(?![a-z]))"
)
"""Percent as a unit. After a number, as in "Limit (95%)", it only describes the column."""
_CURRENCY_SYMBOL = re.compile(r"[$¢£¤¥৳฿\u20a0-\u20c1]")
_CURRENCY = re.compile(
    rf"(?i)(?:{_CURRENCY_SYMBOL.pattern}|(?<![^\W\d_]){build_alternation('currency')}(?![^\W\d_]))"
    r"(?P<rate>\s*(?:/|per\b))?"
)

_EXCLUSIONS = get_terms("exclusions")
_NON_LIMIT_TOKENS = NOT_READINGS | {"over", "above", "under", "excess", "detection", "speed"}
_ROLE_BY_UNIT = {"mm/s": "ppv", "in/s": "ppv", "dB": "airblast", "Hz": "frequency"}
_UNIT_DEPENDENT_TERMS = {"ppv": get_terms("ground_wave"), "airblast": get_terms("air_wave")}
_FUZZY_MATCH_ROLES = ("charge", "distance", "ppv", "airblast", "backbreak", "flyrock", "frequency")
_SECOND_DIMENSIONS = {"powder_factor": "mass ratio", "backbreak": "percentage"}
_RATIO_OPERANDS = {"bench_height": "height", "hole_diameter": "diameter"}
"""The roles that have another name within a ratio's role, such as ``height_to_burden``."""


@dataclass(frozen=True)
class HeaderMatch:
    """The result of matching one header.

    Attributes
    ----------
    roles
        The roles that it may name, the likeliest first.
    unit
        The standard name of its unit, if it states a known one.
    words
        The standard words of its name.
    weak
        True if a more specific header for the same role takes precedence.
    unparsed_text
        Bracketed text that the match ignored, which may be an unknown unit.
    """

    roles: Roles = ()
    unit: str | None = None
    words: Tokens = frozenset()
    weak: bool = False
    unparsed_text: str = ""


def _build_alias_index() -> tuple[dict[str, list[Tokens]], dict[str, list[str]]]:
    """Return the token sets of each role's aliases, and the roles of each alias as one word."""
    token_sets, roles_by_word = defaultdict(list), defaultdict(list)
    for role in QUANTITIES:
        for alias in (role, *ALIASES[role]):
            # A set of tokens cannot tell S/B from B/S, so _match_ratio handles these.
            if "_to_" in role and ("/" in alias or alias == role):
                continue
            tokens = tokenize_text(alias)
            token_sets[role].append(frozenset(tokens))
            if len(word := "".join(tokens)) > 3:
                roles_by_word[word].append(role)
    return token_sets, roles_by_word


_ALIAS_TOKENS, _ROLES_BY_JOINED_ALIAS = _build_alias_index()
_ROLE_TOKENS = {role: frozenset().union(*aliases) for role, aliases in _ALIAS_TOKENS.items()}
_QUANTITY_TOKENS = {
    token
    for role, tokens in _ROLE_TOKENS.items()
    if QUANTITIES[role].kind != "label" and not QUANTITIES[role].category
    for token in tokens - NEUTRAL
    if len(token) > 1
}
_VOCABULARY_TOKENS = NEUTRAL.union(_EXCLUSIONS, *_ROLE_TOKENS.values())


@lru_cache(maxsize=4096)
def parse_header(header: str) -> HeaderMatch:
    """Return the roles that ``header`` may name, and its unit.

    >>> match = parse_header("Max. charge/delay [lbs]")
    >>> match.roles, match.unit
    (('charge',), 'lb')
    """
    if len(header) > _MAX_HEADER_LENGTH:
        return HeaderMatch()
    text = unicodedata.normalize("NFKC", header).strip().removeprefix(PARSED)
    text = re.sub(r"^#\s*(?=\w)|(?:^| )@[A-Z]+$", "", text)
    match = _match_header(text)
    if not match.roles:
        match = _match_singular_header(text) or match
    # Beside a reading, a currency's name may be a receptor's, as in "PPV (Sterling)".
    is_design = any(QUANTITIES[role].kind == "design" for role in match.roles)
    if (is_design or _CURRENCY_SYMBOL.search(text)) and is_monetary(text):
        return HeaderMatch(words=frozenset(tokenize_text(text)))
    return match


def parse_grouped_header(group: str, header: str) -> HeaderMatch:
    """Return the match of ``header`` under a group name, which may add a unit or alter the role."""
    ungrouped = parse_header(header)
    if not group:
        return ungrouped
    name, unit = split_unit(unicodedata.normalize("NFKC", group[:_MAX_HEADER_LENGTH]))
    unit_suffix = f" ({unit})" if unit and not ungrouped.unit else ""
    grouped = parse_header(f"{name} {header}{unit_suffix}")
    is_weaker = grouped.weak and ungrouped.roles and not ungrouped.weak
    if grouped.roles and not is_weaker:
        return grouped
    if _is_excluded_by_group(ungrouped.roles, frozenset(tokenize_text(name))):
        return HeaderMatch(unit=ungrouped.unit or unit)
    return ungrouped


def _is_excluded_by_group(roles: Roles, group_tokens: Tokens) -> bool:
    """Return whether a group name, such as "Predicted", makes ``roles`` another quantity."""
    if group_tokens & (_EXCLUSIONS - {"model", "time"}):
        return True
    if "frequency" in roles and group_tokens & {"mic", "microphone", "airblast", "air"}:
        return True
    return "average" in group_tokens and any(map(_is_peak_role, roles))


def _match_header(text: str) -> HeaderMatch:
    """Return the exact match of ``text``, or else its fuzzy match."""
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    if _MASS_PER_LENGTH.search(text):
        return HeaderMatch()
    if _SCALED_DISTANCE_UNIT.search(text) and "distance" in tokenize_text(text):
        return HeaderMatch(("scaled_distance",), words=frozenset(("scaled", "distance")))
    if _PERCENT.search(text) and split_unit(text)[1] in (None, "%"):
        return _match_percentage(text)
    # "Result" may be a verdict, but the abbreviation "Result." is the resultant.
    text = re.sub(r"(?i)^res(ult)?\.", "resultant ", text)
    if mass := _MASS_PER.search(text):
        divisor = "delay" if mass["divisor"].lower() == "d" else mass["divisor"]
        text = f"{text.replace(mass[0], ' ')} charge per {divisor} ({mass['unit']})"
    return _match_exactly(text) or _match_fuzzily(text)


def _match_percentage(text: str) -> HeaderMatch:
    """Match a header in percent. Only backbreak has that unit, and a length takes precedence."""
    match = _match_name(_PERCENT.sub(" ", text), "%")
    if match and match.roles == ("backbreak",):
        return replace(match, weak=True)
    return HeaderMatch(words=frozenset(tokenize_text(text)))


def _match_exactly(text: str) -> HeaderMatch | None:
    # Capitals separate the words of "TranPPV" but not of "AOp", so the text is first tried as is.
    split_at_capitals = re.sub(r"(?<=[a-z])(?=[A-Z])|(?=[A-Z][a-z])", " ", text)
    for spelling in dict.fromkeys((text, split_at_capitals)):
        for name, unit in (split_unit(spelling), (spelling, None)):
            match = _match_name(name, unit)
            # A match must not ignore a known unit, as "Distance (kg)" would need.
            if match and not (match.unparsed_text and parse_unit_cell(match.unparsed_text)):
                return match
    return None


def _match_name(name: str, unit: str | None) -> HeaderMatch | None:
    """Match all of ``name`` with the aliases, and then ``name`` without its bracketed text."""
    bracketed_text = " ".join(_BRACKETS.findall(name)).strip()
    bracketed_tokens = frozenset(tokenize_text(bracketed_text))
    variants = [(name, "")]
    if bracketed_text and not bracketed_tokens & _EXCLUSIONS:
        variants.append((_BRACKETS.sub(" ", name), bracketed_text))
    for variant, unparsed_text in variants:
        tokens = tokenize_text(variant)
        # A statistic changes the quantity even in brackets, as in "PPV (average)".
        significant_tokens = (bracketed_tokens & {"average", "max"}).union(tokens)
        roles = tuple(
            role
            for role in _match_ratio(variant) or _match_aliases(tokens)
            if _is_plausible_role(role, significant_tokens, unit)
        )
        if roles:
            is_weak = len("".join(tokens)) == 1 or get_terms("generic_headers").issuperset(tokens)
            return HeaderMatch(roles, unit, frozenset(tokens), is_weak, unparsed_text)
    return None


def _match_aliases(tokens: list[str]) -> Roles:
    """Return the roles with the longest alias that ``tokens`` match, or spell as one word."""
    token_set = frozenset(tokens)
    alias_lengths = [
        (role, len(alias))
        for role, aliases in _ALIAS_TOKENS.items()
        if not token_set.isdisjoint(_ROLE_TOKENS[role])
        for alias in aliases
        if alias <= token_set and _is_neutral(token_set - alias, role, alias)
    ]
    max_length = max((length for _, length in alias_lengths), default=0)
    roles = [role for role, length in alias_lengths if length == max_length]
    return tuple(dict.fromkeys(roles or _ROLES_BY_JOINED_ALIAS.get("".join(tokens), [])))


def _is_neutral(extra_tokens: Tokens, role: str, alias: Tokens) -> bool:
    """Return whether ``alias`` still names ``role`` with ``extra_tokens`` beside it."""
    if len("".join(alias)) == 1:
        return extra_tokens <= {"max", "coordinate"}
    neutral_tokens = get_terms("neutral_in_labels") if QUANTITIES[role].kind == "label" else NEUTRAL
    return all(token.isdigit() for token in extra_tokens - neutral_tokens - _ROLE_TOKENS[role])


def _match_ratio(text: str) -> Roles:
    """Return the roles of a ratio of two lengths, such as "S/B" or "Stemming to burden"."""
    operands = _RATIO_SEPARATOR.split(text)
    if len(operands) != 2:
        return ()
    numerators, denominators = map(_match_ratio_operand, operands)
    names = (f"{upper}_to_{lower}" for upper in numerators for lower in denominators)
    return tuple(name for name in names if name in QUANTITIES)


def _match_ratio_operand(text: str) -> list[str]:
    roles = _match_aliases([token for token in tokenize_text(text) if token != "ratio"])
    return [_RATIO_OPERANDS.get(role, role) for role in roles]


def _is_peak_role(role: str) -> bool:
    """Return whether ``role`` is a peak level or its frequency, which an average is not."""
    return get_outcome(role) in LIMITED_OUTCOMES or "frequency" in role


def _is_plausible_role(role: str, tokens: Tokens, unit: str | None) -> bool:
    """Return whether a header with an alias of ``role`` may hold it, given its unit and words."""
    if not is_unit_compatible(role, unit) or _is_false_measurement(role, tokens):
        return False
    if role == "ppv" and unit == "m/s":
        # In a log, m/s is otherwise the unit of wind, detonation or sound in rock.
        return bool(tokens & (PPV_TOKENS | {"particle", "vibration"}))
    if get_outcome(role) is AIRBLAST:
        return not (unit == "mbar" and tokens == {"air", "pressure"})
    if role == "strength":
        return not tokens & {"explosive", "weight"}
    return not (role == "bench_height" and "level" in tokens)


def _is_false_measurement(role: str, tokens: Tokens) -> bool:
    """Return whether ``tokens`` make a measured role a planned value, a setting or a statistic."""
    if QUANTITIES[role].kind == "outcome" and tokens & get_terms("planned"):
        return True
    if role in ("ppv", "frequency") and tokens & get_terms("sensor_settings"):
        return True
    if "average" in tokens and _is_peak_role(role):
        return True
    # The highest frequency is not the frequency of the peak.
    return "frequency" in role and bool(tokens & {"max", "highest"}) and not tokens & PPV_TOKENS


def _match_fuzzily(text: str) -> HeaderMatch:
    name, unit = split_unit(text)
    tokens = frozenset(tokenize_text(name))
    if unit is None or (unit in ("t", "g") and not _BRACKETS.search(text)):
        return HeaderMatch(words=tokens)
    # A frequency has one unit, so a wrong one, copied from the adjacent column, is harmless.
    if "frequency" in tokens and (match := _match_name(name, "Hz")):
        return replace(match, unparsed_text=unit)
    # In a partly known language, the unknown word may be "total" or "between holes".
    if "delay" not in tokens and PARTIAL_LANGUAGE_TERMS.intersection(split_words(name)):
        return HeaderMatch(unit=unit, words=tokens)
    # A charge per delay must not rank below a plain "Charge", which may be the total.
    return HeaderMatch(_find_fuzzy_roles(tokens, unit), unit, tokens, weak="delay" not in tokens)


def _find_fuzzy_roles(tokens: Tokens, unit: str) -> Roles:
    """Return the roles that ``unit`` supports, for a name that has no exact match."""
    unit_role = _ROLE_BY_UNIT.get(unit)
    if unit_role and tokens <= _UNIT_DEPENDENT_TERMS.get(unit_role, frozenset()):
        return (unit_role,)
    if _is_powder_factor(tokens, unit):
        return ("powder_factor",)
    if tokens & {"limit", "allowed", "criterion"} and not tokens & _NON_LIMIT_TOKENS:
        limit_roles = (outcome.limit_role for outcome in LIMITED_OUTCOMES)
        return tuple(role for role in limit_roles if is_unit_compatible(role, unit))
    if tokens & _EXCLUSIONS or (tokens & get_terms("parts") and "delay" not in tokens):
        return ()
    return tuple(role for role in _FUZZY_MATCH_ROLES if _is_fuzzy_match(role, tokens, unit))


def _is_fuzzy_match(role: str, tokens: Tokens, unit: str) -> bool:
    """Return whether ``tokens`` contain an alias of ``role``, and no word of another quantity."""
    quantity_tokens = tokens & _QUANTITY_TOKENS
    return (
        _is_plausible_role(role, tokens, unit)
        and quantity_tokens <= _ROLE_TOKENS[role]
        and any(alias <= tokens and alias & quantity_tokens for alias in _ALIAS_TOKENS[role])
    )


def _is_powder_factor(tokens: Tokens, unit: str) -> bool:
    """Return whether a header is a use of explosive per volume or mass of rock.

    "Explosive (kg/m3)" and "Specific weight (kg/m3)" may be densities, and do not match.
    """
    if unit in ("g/cm3", "lb/ft3") or not is_unit_compatible("powder_factor", unit):
        return False
    significant_tokens = tokens - (NEUTRAL - get_terms("powder_factor"))
    return (
        len(significant_tokens) > 1
        and not significant_tokens.isdisjoint(get_terms("powder_factor"))
        and significant_tokens <= get_terms("powder_factor", "powder_factor_modifiers")
        and "weight" not in tokens
    )


def _match_singular_header(text: str) -> HeaderMatch | None:
    """Match ``text`` with its plurals made singular and its as-built qualifiers removed."""
    singular_text = re.sub(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+s?", _normalize_word, text)
    if singular_text == text:
        return None
    match = _match_header(singular_text.strip())
    # "Blasts" is a count and not a name, and "Charges" with no unit may be a count or a fee.
    roles = tuple(
        role
        for role in match.roles
        if QUANTITIES[role].kind in ("design", "position", "outcome")
        and (match.unit or QUANTITIES[role].metric != "kg")
    )
    return replace(match, roles=roles, weak="delay" not in match.words) if roles else None


def _normalize_word(match: re.Match[str]) -> str:
    """Return a known word's singular, "" for an as-built qualifier, or the word unchanged."""
    word = "".join(split_words(match[0]))
    if word in get_terms("as_built"):
        return ""
    if not word.endswith("s") or normalize_token(word) in _VOCABULARY_TOKENS:
        return match[0]
    for stem in (word[:-1], word.removesuffix("es"), re.sub("ies$", "y", word)):
        if len(stem) > 2 and normalize_token(stem) in _VOCABULARY_TOKENS:
            return stem
    return match[0]


def is_unit_compatible(role: str, unit: str | None) -> bool:
    """Return whether ``role`` can be measured in ``unit``. None suits every role."""
    if unit is None or QUANTITIES[role].kind == "derived":
        return True
    metric_unit, dimension = QUANTITIES[role].metric, UNITS[unit].dimension
    if _SECOND_DIMENSIONS.get(role) == dimension or (role, unit) == ("strength", "psi"):
        return True
    return metric_unit is not None and UNITS[metric_unit].dimension == dimension


def parse_unit_cell(text: str) -> str | None:
    """Return the unit of a cell that holds nothing else, such as ``( Kg )``, or None."""
    text = _WEIGHTING.sub(r"\1\2", unicodedata.normalize("NFKC", text[:_MAX_HEADER_LENGTH]))
    return find_unit(_MASS_PER.sub(r"\g<unit>", text).strip(" ()[]{}"))


def split_unit(text: str) -> tuple[str, str | None]:
    """Return a header's name and its unit, or ``text`` and None if it has no known unit."""
    for brackets in reversed(list(_BRACKETS.finditer(text))):
        remainder, unit = _split_trailing_unit(brackets[1].strip())
        # "kg/m" ends in a unit but is not that unit.
        if unit and not (remainder and "/" in brackets[1][: len(remainder) + 2]):
            prefix, suffix = text[: brackets.start()].rstrip(" /"), text[brackets.end() :]
            return f"{prefix} ({remainder}) {suffix}", unit
    return _split_trailing_unit(text)


def _split_trailing_unit(text: str) -> tuple[str, str | None]:
    for word_start in re.finditer(r"^|(?<=[\s_,;:/-])(?=\w)", text):
        unit = find_unit(text[word_start.end() :])
        # "ft/s" ends in a unit of time but is not one.
        if unit and not (UNITS[unit].dimension == "time" and "/" in text):
            return text[: word_start.end()].rstrip(" _,;:/-"), unit
    return text, None


def strip_unit(header: str) -> str:
    """Return ``header`` without its bracketed text or its unit."""
    return _split_trailing_unit(_BRACKETS.sub(" ", header[:_MAX_HEADER_LENGTH]).strip())[0]


def is_monetary(header: str) -> bool:
    """Return whether a header gives an amount of money, or a price per unit.

    >>> is_monetary("Charge ($)"), is_monetary("Charge USD/kg"), is_monetary("CAD distance (m)")
    (True, True, False)
    """
    header = header[:_MAX_HEADER_LENGTH]
    currency = _CURRENCY.search(header)
    return bool(currency and (currency["rate"] or split_unit(header)[1] is None))


def is_event_number(header: str) -> bool:
    """Return whether ``header`` names an instrument's own event counter, and not a blast id."""
    tokens = set(tokenize_text(header))
    return bool(tokens & {"event", "record", "file", "filename"}) and "blast" not in tokens


def is_vector_sum(tokens: Collection[str]) -> bool:
    """Return whether a header's ``tokens`` state a vector sum, even as one word: "vectorsum"."""
    return "sum" in tokens or any(term in token for token in tokens for term in get_terms("vector"))


def match_headers(name: str, headers: Sequence[str]) -> list[str]:
    """Return the ``headers`` that a user's ``name`` refers to.

    The first comparison that finds any is used: exact, without case, without spaces, and without
    the unit. The column letter that marks a repeated header, as in "PPV @C", is optional.
    """
    for normalize in (str, normalize_text, lambda text: normalize_text(text).replace(" ", "")):
        key = normalize(name)
        matches = [text for text in headers if normalize(re.sub(r" @[A-Z]+$", "", text)) == key]
        if matches := matches or [text for text in headers if normalize(text) == key]:
            return matches
    key = normalize_text(name)
    return [text for text in headers if key and normalize_text(strip_unit(text)) == key]


def format_column_letter(index: int) -> str:
    """Return a spreadsheet's letters for the column at a zero-based ``index``."""
    quotient, remainder = divmod(index, 26)
    prefix = format_column_letter(quotient - 1) if quotient else ""
    return prefix + chr(ord("A") + remainder)
