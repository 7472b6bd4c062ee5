"""The calculator's arithmetic. A number is an exact fraction, or an approximation that knows its precision."""

from __future__ import annotations

import math
from collections.abc import Callable
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from typing import NamedTuple

from hardwon.errors import ToolError

MAX_DIGITS = 4000
TOO_BIG = f"A number here would need more than {MAX_DIGITS} digits. Use smaller numbers or exponents."

_LIMIT = 10**MAX_DIGITS
_WORKING = Context(prec=70)
# The correct significant digits of an exact number, of a result in _WORKING (less a margin), and of a float.
EXACT, _PRECISE, _FLOAT = 10**9, 50, 15
_PI = Fraction("3.141592653589793238462643383279502884197169399375105820974944592307816406")
_MOST_ARGUMENTS = 2000


class Number(NamedTuple):
    """A value, the count of its significant digits that are correct, and whether it was written as a percentage."""

    value: Fraction
    digits: int = EXACT
    percent: bool = False


def checked(value: Fraction, digits: int) -> Number:
    """Return a value as a Number, rounded if its fraction is too long. Refuse a value too large or too small."""
    if abs(value.numerator) < _LIMIT and value.denominator < _LIMIT:
        return Number(value, digits)
    if not Fraction(1, _LIMIT) < abs(value) < _LIMIT:
        raise ToolError(TOO_BIG)
    return Number(Fraction(_decimal(value)), min(digits, _PRECISE))


def _decimal(value: Fraction, digits: int = _WORKING.prec) -> Decimal:
    return Context(digits, ROUND_HALF_UP).divide(Decimal(value.numerator), Decimal(value.denominator))


def _rounded(number: Number) -> Fraction:
    """Return a number's value without the digits that are rounding error, so that sqrt(2)**2 counts as 2."""
    return number.value if number.digits == EXACT else Fraction(_decimal(number.value, number.digits))


def _integer(number: Number) -> int:
    if (value := _rounded(number)).denominator != 1:
        raise ToolError(f"A whole number is needed in place of {to_text(number)[:30]}.")
    return value.numerator


def add(left: Number, right: Number, sign: str) -> Number:
    """Add or subtract two numbers, as `sign` says."""
    value = left.value + right.value if sign == "+" else left.value - right.value
    digits = min(left.digits, right.digits)
    if digits != EXACT and value:  # when leading digits cancel, fewer correct digits remain
        noise = max(_decimal(term.value).adjusted() - term.digits for term in (left, right))
        digits = min(_decimal(value).adjusted() - noise, _PRECISE)
    return checked(value, digits) if digits > 0 else Number(Fraction(0), _PRECISE)


def multiply(left: Number, right: Number, symbol: str) -> Number:
    """Apply `*`, `/`, `//` or `mod` to two numbers. An empty symbol is an implied multiplication."""
    digits = min(left.digits, right.digits)
    if symbol in ("*", ""):
        return checked(left.value * right.value, digits)
    quotient = checked(left.value / right.value, digits)
    if symbol == "/":
        return quotient
    whole = math.floor(left.value / right.value if digits == EXACT else _rounded(quotient))
    return checked(Fraction(whole), digits) if symbol == "//" else add(left, Number(right.value * whole, digits), "-")


def power(base: Number, exponent: Number) -> Number:
    x, y, digits = base.value, _rounded(exponent), min(base.digits, exponent.digits)
    if x < 0 and y.denominator != 1:
        raise ToolError("A negative number has no real root or fractional power. Check the sign, or use abs().")
    size = Fraction(math.log10(max(abs(x.numerator), x.denominator)))
    if y.denominator == 1 and size * abs(y) <= MAX_DIGITS + 1:
        return checked(x**y.numerator, digits)
    if not x:
        return Number(x ** (1 if y > 0 else -1))
    if abs(y) > 10**15 or abs(y * _ln(Number(abs(x))).value) > MAX_DIGITS * math.log(10):
        raise ToolError(TOO_BIG)
    return checked(Fraction(_WORKING.power(_decimal(x), _decimal(y))), min(digits, _PRECISE))


def sqrt(x: Number) -> Number:
    root = Fraction(math.isqrt(abs(x.value.numerator)), math.isqrt(x.value.denominator))
    return Number(root, x.digits) if root * root == x.value else power(x, Number(Fraction(1, 2)))


def _ln(x: Number) -> Number:
    if x.value <= 0:
        raise ToolError("Only a number above zero has a logarithm. Check the sign.")
    if abs(x.value - 1) < 1e-20:
        return Number(_rounded(x) - 1, min(x.digits, 20))
    return Number(Fraction(_WORKING.ln(_decimal(x.value))), min(x.digits, _PRECISE))


def _log(x: Number, base: Number | None = None) -> Number:
    if base is None:
        raise ToolError("log is ambiguous without a base. Write ln(x), log10(x) or log(x, base).")
    return multiply(_ln(x), _ln(base), "/")


def factorial(x: Number) -> Number:
    if (n := _integer(x)) < 0:
        raise ToolError("A factorial needs a whole number that is not negative.")
    if n > MAX_DIGITS:
        raise ToolError(TOO_BIG)
    return checked(Fraction(math.factorial(n)), EXACT)


def _round(x: Number, places: Number | None = None) -> Number:
    """Round halves away from zero, as people do."""
    if abs(count := _integer(places) if places else 0) > 100:
        raise ToolError("round takes at most 100 places, as in round(2.718, 2).")
    scale = Fraction(10) ** count
    size = math.floor(abs(_rounded(x)) * scale + Fraction(1, 2)) / scale
    return checked(size if x.value > 0 else -size, x.digits)


def _sine(x: Number, quarter_turns: int = 0) -> Number:
    """Return the sine of `x` plus some quarter turns. One quarter turn gives the cosine."""
    if abs(x.value) > 10**15:
        raise ToolError("That angle is too large. Give one in radians, below 1e15.")
    nearest = round(2 * x.value / _PI)
    rest = add(x, Number(nearest * _PI / 2, _PRECISE), "-").value if nearest else x.value
    quadrant = (nearest + quarter_turns) % 4
    value = Fraction(math.cos(rest) if quadrant % 2 else math.sin(rest))
    return Number(value if quadrant < 2 else -value, min(x.digits, _FLOAT))


def to_text(number: Number) -> str:
    """Format a number with no more digits than are correct."""
    value = _rounded(number)
    whole_digits = _decimal(value).adjusted() + 1
    if number.digits == EXACT and 10**100 % value.denominator == 0:
        shown = MAX_DIGITS + 100
    else:
        shown = min(number.digits, max(15, whole_digits + 2))
    decimal = _decimal(value, shown).normalize(Context(shown))
    return format(decimal, "f" if -20 < whole_digits <= max(shown, 15) else "e")


CONSTANTS = {"pi": Number(_PI, _PRECISE), "e": Number(Fraction(_WORKING.exp(1)), _PRECISE)}
# name: (fewest arguments, most arguments, function)
FUNCTIONS: dict[str, tuple[int, int, Callable[..., Number]]] = {
    "sqrt": (1, 1, sqrt),
    "abs": (1, 1, lambda x: Number(abs(x.value), x.digits)),
    "round": (1, 2, _round),
    "floor": (1, 1, lambda x: Number(Fraction(math.floor(_rounded(x))), x.digits)),
    "ceil": (1, 1, lambda x: Number(Fraction(math.ceil(_rounded(x))), x.digits)),
    "min": (2, _MOST_ARGUMENTS, min),
    "max": (2, _MOST_ARGUMENTS, max),
    "gcd": (2, _MOST_ARGUMENTS, lambda *xs: Number(Fraction(math.gcd(*map(_integer, xs))))),
    "factorial": (1, 1, factorial),
    "pow": (2, 2, power),
    "exp": (1, 1, lambda x: power(CONSTANTS["e"], x)),
    "ln": (1, 1, _ln),
    "log": (1, 2, _log),
    "log10": (1, 1, lambda x: _log(x, Number(Fraction(10)))),
    "log2": (1, 1, lambda x: _log(x, Number(Fraction(2)))),
    "sin": (1, 1, _sine),
    "cos": (1, 1, lambda x: _sine(x, 1)),
    "tan": (1, 1, lambda x: multiply(_sine(x), _sine(x, 1), "/")),
    "radians": (1, 1, lambda x: multiply(x, Number(_PI / 180, _PRECISE), "*")),
}
