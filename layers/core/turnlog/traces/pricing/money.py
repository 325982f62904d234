"""Formats money for display. A test checks that the dashboard formats it identically."""

from decimal import ROUND_HALF_UP, Decimal


def format_money(cents: float) -> str:
    if cents >= 99.995:
        return f"${_round_half_up(cents / 100, 2):,}"
    if cents >= 0.1 or cents == 0:
        return f"{_round_half_up(cents, 2)}¢"
    return "<0.001¢" if cents < 0.001 else f"{_round_half_up(cents, 3)}¢"


def _round_half_up(value: float, decimal_digits: int) -> Decimal:
    """Round `value` half up, as JavaScript does. Python's formatting rounds half to even."""
    return Decimal(value).quantize(Decimal(10) ** -decimal_digits, ROUND_HALF_UP)
