"""Lengths of time as users write them, such as 2h or 7D. Numbers are in microseconds."""

import re

SECOND = 10**6
UNITS = {"D": 86_400 * SECOND, "h": 3600 * SECOND, "min": 60 * SECOND, "s": SECOND}
SPELLINGS = {
    "w|weeks?": 7 * UNITS["D"],
    "d|days?": UNITS["D"],
    "h|hrs?|hours?": UNITS["h"],
    "mins?|minutes?": UNITS["min"],
    "s|secs?|seconds?": SECOND,
}
LONGEST = 36_500 * UNITS["D"]


def parse_duration(text: str) -> int:
    """A bare number or an `m` is refused, since it could mean several things.

    >>> parse_duration("2h") == parse_duration("120 Minutes")
    True
    """
    for spelling, unit in SPELLINGS.items():
        if found := re.fullmatch(
            rf"([0-9]{{1,12}}(?:\.[0-9]+)?) ?(?:{spelling})", text.strip().lower()
        ):
            length = round(float(found[1]) * unit / SECOND) * SECOND
            if not SECOND <= length <= LONGEST:
                raise ValueError("must be from a second to 100 years")
            return length
    raise ValueError("takes a number and one of the units s, min, h, D and W, such as 2h or 7D")


def format_duration(length: int) -> str:
    """In the largest unit that divides it.

    >>> [format_duration(parse_duration(text)) for text in ("1w", "1.5 days", "60min")]
    ['7D', '36h', '1h']
    """
    name = next((name for name, unit in UNITS.items() if not length % unit), "s")
    return f"{length // UNITS[name]}{name}"
