"""Counts, odds ratios and p-values as a journal prints them."""

import math
from collections.abc import Iterable

from logit_sql.report.wording import p_figure

MOST_DIGITS = 10
RAISED_DIGITS = "⁰¹²³⁴⁵⁶⁷⁸⁹"


def needed_digits(ends: Iterable[tuple[float | None, float | None]]) -> int:
    """Two, or as many as tell the ends of the narrowest interval apart."""
    widths = [high - low for low, high in ends if low is not None and high is not None and high > max(low, 0.5)]
    return min(max(2, -math.floor(math.log10(min([1.0, *widths])))), MOST_DIGITS)


def count_text(n: int | None, share: float | None = None) -> str:
    """Only none is 0.0%, and only all is 100.0%."""
    if n is None or share is None:
        return "" if n is None else f"{n:,}"
    percent = f"{100 * share:.1f}"
    if 1e-12 < share < 1 - 1e-12:  # weighted sums carry rounding error
        percent = {"0.0": "<0.1", "100.0": ">99.9"}.get(percent, percent)
    return f"{n:,} ({percent})"


def ratio_text(value: float | None, digits: int) -> str:
    if value is None:
        return "?"
    if round(value, digits) == 0:
        return f"<{10.0**-digits:.{digits}f}"
    if value < 1e6:
        return f"{value:,.{digits}f}"
    if math.isinf(value):
        return "∞"
    leading, _, power = f"{value:.{digits}e}".partition("e")
    return f"{leading} \N{MULTIPLICATION SIGN} 10" + "".join(RAISED_DIGITS[int(digit)] for digit in str(int(power)))


def p_text(p: float | None) -> str:
    return ">0.999" if (text := p_figure(p)) == "1.000" else text
