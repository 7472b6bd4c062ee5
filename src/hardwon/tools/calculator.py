"""The built-in calculator: arithmetic on exact fractions, read by a small recursive-descent parser."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from typing import NamedTuple

from hardwon.core.errors import ToolError

MAX_LENGTH = 2000
MAX_DEPTH = 50
MAX_DIGITS = 4000

_LIMIT = 10**MAX_DIGITS
_WORKING = Context(prec=70)
# How many significant digits of a number are right: all, those of _WORKING less a margin, or a float's.
_EXACT, _PRECISE, _FLOAT = 10**9, 50, 15
_PI = Fraction("3.141592653589793238462643383279502884197169399375105820974944592307816406")
# No example here: a small model would send it, and give its value as the answer.
_HOW = "Send one expression of numbers and + - * / ** ( ), with no words or units."
_TOO_BIG = f"A number here would need more than {MAX_DIGITS} digits. Use smaller numbers or exponents."
_PERCENT = "That use of % is ambiguous. Write 80 * 1.15 to add 15%, 15% of 80 for a share, 7 % 3 for a remainder."

_SYMBOLS = str.maketrans("×·⋅∗−–÷（）％", "****--/()%") | str.maketrans({"π": " pi ", "^": "**"})
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
_REWRITES = (
    (r"=\s*\??\Z|\bmath\.|[$€£](?=\s*[\d.(-])|(?<=\d)[$€£]", " "),
    (r"(?<=[\d)%])(?<!\b0(?=x))\s*+x(?=\s*+[\d.(-])", " * "),
    # A % between two operands is a remainder, if it is spaced alike on both sides.
    (r"(?<=\S)%(?=[\w(.])(?!of\b)|(?<=\s)%(?=\s*+-?[\w(.])(?!\s*of\b)", " mod "),
)
_COMMAS = re.compile(r"(\w*+)\s*+\(|\)|(?<![\w.])(?<!\d,)[1-9]\d{0,2}(?:,\d{3})++(?!,?\d)", re.ASCII)
_TOKEN = re.compile(r"(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|[a-z_]\w*|\*\*|//|!!|\S", re.ASCII)


class _Number(NamedTuple):
    value: Fraction
    digits: int = _EXACT
    percent: bool = False


def calculate(expression: str) -> str:
    """Return the value of an arithmetic expression, or raise ToolError saying how to correct it."""
    if len(expression) > MAX_LENGTH:
        raise ToolError(f"The expression is over {MAX_LENGTH} characters long. Work it out in parts.")
    try:
        return _format(_Parser(_tokens(expression)).evaluate())
    except ZeroDivisionError:
        raise ToolError("Division by zero: the result is undefined. Check the divisor.") from None


def _tokens(expression: str) -> list[str]:
    text = " ".join(expression.lower().translate(_SYMBOLS).split())
    text = re.sub("[⁰¹²³⁴⁵⁶⁷⁸⁹⁻]+", lambda power: "**" + power[0].translate(_SUPERSCRIPTS), text)
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    enclosing = [""]

    def drop_thousands_commas(match: re.Match[str]) -> str:
        if "," not in match[0]:
            enclosing[:] = enclosing[:-1] or [""] if match[0] == ")" else [*enclosing, match[1]]
            return match[0]
        fewest, most, _ = _FUNCTIONS.get(enclosing[-1], (1, 1, None))
        if most == 1:
            return match[0].replace(",", "")
        if fewest > 1 and ",0" not in match[0] and text[match.start() - 1] + text[match.end() :][:1] == "()":
            return match[0]  # gcd(120,180): as one number, it would be an argument short
        raise ToolError(f"{match[0]} is ambiguous. Drop thousands commas, and put ', ' between arguments.")

    return _TOKEN.findall(_COMMAS.sub(drop_thousands_commas, text))


class _Parser:
    """Evaluates as it reads, with one method for each level of precedence."""

    def __init__(self, tokens: list[str]) -> None:
        self._tokens = ["", *reversed(tokens)]
        self._depth = 0

    def evaluate(self) -> _Number:
        number = self._sum()
        self._expect("")
        return number

    def _take(self, *choices: str) -> str:
        return self._tokens.pop() if self._tokens[-1] in choices else ""

    def _expect(self, token: str) -> None:
        if (found := self._tokens.pop()) != token:
            raise _unexpected(found)

    def _sum(self) -> _Number:
        left = self._product()
        while sign := self._take("+", "-"):
            right = self._product()
            plain = right if left.percent else left
            if left.percent != right.percent and plain.value != 1:  # 1 + 5% is 1.05 on either reading
                raise ToolError(_PERCENT)
            left = _add(left, right, sign)._replace(percent=left.percent and right.percent)
        return left

    def _product(self) -> _Number:
        left, divided = self._signed(), False
        while (symbol := self._take("*", "/", "//", "mod")) or self._tokens[-1] in ("(", "pi", "sqrt", "√"):
            if not symbol and divided:
                raise ToolError("That is ambiguous. Write out each *, and put the whole divisor in brackets.")
            left, divided = _multiply(left, self._signed(), symbol), symbol in ("/", "//", "mod")
        return left

    def _signed(self) -> _Number:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise ToolError(f"The expression is nested over {MAX_DEPTH} deep. Work it out in parts.")
        if sign := self._take("+", "-"):
            number = self._signed()
            number = number._replace(value=-number.value) if sign == "-" else number
        else:
            number = self._operand()
            if self._take("!"):
                number = _factorial(number)
            if self._take("**"):
                number = _power(number, self._signed())
            if self._take("%"):
                number = _checked(number.value / 100, number.digits)._replace(percent=True)
                number = _multiply(number, self._signed(), "*") if self._take("of") else number
        self._depth -= 1
        return number

    def _operand(self) -> _Number:
        token = self._tokens.pop()
        if token == "(":
            number = self._sum()
            self._expect(")")
            return number
        if token == "√":
            return _sqrt(self._signed())
        if token in _CONSTANTS:
            return _CONSTANTS[token]
        if token in _FUNCTIONS:
            return self._call(token)
        if not re.match(r"\.?[0-9]", token):
            raise _unexpected(token)
        if abs(int(token.partition("e")[2] or 0)) > MAX_DIGITS:
            raise ToolError(_TOO_BIG)
        return _checked(Fraction(token), _EXACT)

    def _call(self, name: str) -> _Number:
        fewest, most, function = _FUNCTIONS[name]
        if not self._take("("):
            raise ToolError(f"Put brackets around what {name} applies to: {name}(...).")
        arguments = [self._sum()]
        while self._take(","):
            arguments.append(self._sum())
        self._expect(")")
        if not fewest <= len(arguments) <= most:
            wanted = f"at least {fewest}" if len(arguments) < fewest else f"at most {most}"
            raise ToolError(f"{name} takes {wanted} argument(s), not {len(arguments)}.")
        return function(*arguments)


def _unexpected(token: str) -> ToolError:
    if not token:
        return ToolError(f"The expression is incomplete: a number or a closing bracket is missing. {_HOW}")
    if token == ",":
        return ToolError(f"A comma is ambiguous there. Write decimals with a point, as in 1234.5. {_HOW}")
    known = f" The names known are pi, e, {', '.join(_FUNCTIONS)}." if token[0].isalpha() else ""
    return ToolError(f"Unexpected {token[:30]!r}. {_HOW}{known}")


def _checked(value: Fraction, digits: int) -> _Number:
    """Refuse a number that is too large or too small, and approximate one that is too long to keep."""
    if abs(value.numerator) < _LIMIT and value.denominator < _LIMIT:
        return _Number(value, digits)
    if not Fraction(1, _LIMIT) < abs(value) < _LIMIT:
        raise ToolError(_TOO_BIG)
    return _Number(Fraction(_decimal(value)), min(digits, _PRECISE))


def _decimal(value: Fraction, digits: int = _WORKING.prec) -> Decimal:
    return Context(digits, ROUND_HALF_UP).divide(Decimal(value.numerator), Decimal(value.denominator))


def _settled(number: _Number) -> Fraction:
    """Drop the digits that are rounding error, so that sqrt(2)**2 counts as 2."""
    return number.value if number.digits == _EXACT else Fraction(_decimal(number.value, number.digits))


def _integer(number: _Number) -> int:
    if (value := _settled(number)).denominator != 1:
        raise ToolError(f"A whole number is needed in place of {_format(number)[:30]}.")
    return value.numerator


def _add(left: _Number, right: _Number, sign: str) -> _Number:
    value = left.value + right.value if sign == "+" else left.value - right.value
    digits = min(left.digits, right.digits)
    if digits != _EXACT and value:  # leading digits that cancel leave fewer right ones
        noise = max(_decimal(term.value).adjusted() - term.digits for term in (left, right))
        digits = min(_decimal(value).adjusted() - noise, _PRECISE)
    return _checked(value, digits) if digits > 0 else _Number(Fraction(0), _PRECISE)


def _multiply(left: _Number, right: _Number, symbol: str) -> _Number:
    digits = min(left.digits, right.digits)
    if symbol in ("*", ""):
        return _checked(left.value * right.value, digits)
    quotient = _checked(left.value / right.value, digits)
    if symbol == "/":
        return quotient
    whole = math.floor(left.value / right.value if digits == _EXACT else _settled(quotient))
    return (
        _checked(Fraction(whole), digits) if symbol == "//" else _add(left, _Number(right.value * whole, digits), "-")
    )


def _power(base: _Number, exponent: _Number) -> _Number:
    x, y, digits = base.value, _settled(exponent), min(base.digits, exponent.digits)
    if x < 0 and y.denominator != 1:
        raise ToolError("A negative number has no real root or fractional power. Check the sign, or use abs().")
    size = Fraction(math.log10(max(abs(x.numerator), x.denominator)))
    if y.denominator == 1 and size * abs(y) <= MAX_DIGITS + 1:
        return _checked(x**y.numerator, digits)
    if not x:
        return _Number(x ** (1 if y > 0 else -1))
    if abs(y) > 10**15 or abs(y * _ln(_Number(abs(x))).value) > MAX_DIGITS * math.log(10):
        raise ToolError(_TOO_BIG)
    return _checked(Fraction(_WORKING.power(_decimal(x), _decimal(y))), min(digits, _PRECISE))


def _sqrt(x: _Number) -> _Number:
    root = Fraction(math.isqrt(abs(x.value.numerator)), math.isqrt(x.value.denominator))
    return _Number(root, x.digits) if root * root == x.value else _power(x, _Number(Fraction(1, 2)))


def _ln(x: _Number) -> _Number:
    if x.value <= 0:
        raise ToolError("Only a number above zero has a logarithm. Check the sign.")
    if abs(x.value - 1) < 1e-20:
        return _Number(_settled(x) - 1, min(x.digits, 20))
    return _Number(Fraction(_WORKING.ln(_decimal(x.value))), min(x.digits, _PRECISE))


def _log(x: _Number, base: _Number | None = None) -> _Number:
    if base is None:
        raise ToolError("log is ambiguous without a base. Write ln(x), log10(x) or log(x, base).")
    return _multiply(_ln(x), _ln(base), "/")


def _factorial(x: _Number) -> _Number:
    if (n := _integer(x)) < 0:
        raise ToolError("A factorial needs a whole number that is not negative.")
    if n > MAX_DIGITS:
        raise ToolError(_TOO_BIG)
    return _checked(Fraction(math.factorial(n)), _EXACT)


def _round(x: _Number, places: _Number | None = None) -> _Number:
    """Round halves away from zero, as people do."""
    if abs(count := _integer(places) if places else 0) > 100:
        raise ToolError("round takes at most 100 places, as in round(2.718, 2).")
    scale = Fraction(10) ** count
    size = math.floor(abs(_settled(x)) * scale + Fraction(1, 2)) / scale
    return _checked(size if x.value > 0 else -size, x.digits)


def _sine(x: _Number, quarter_turns: int = 0) -> _Number:
    if abs(x.value) > 10**15:
        raise ToolError("That angle is too large. Give one in radians, below 1e15.")
    nearest = round(2 * x.value / _PI)
    rest = _add(x, _Number(nearest * _PI / 2, _PRECISE), "-").value if nearest else x.value
    quadrant = (nearest + quarter_turns) % 4
    value = Fraction(math.cos(rest) if quadrant % 2 else math.sin(rest))
    return _Number(value if quadrant < 2 else -value, min(x.digits, _FLOAT))


def _format(number: _Number) -> str:
    value = _settled(number)
    whole_digits = _decimal(value).adjusted() + 1
    if number.digits == _EXACT and 10**100 % value.denominator == 0:
        shown = MAX_DIGITS + 100
    else:
        shown = min(number.digits, max(15, whole_digits + 2))
    decimal = _decimal(value, shown).normalize(Context(shown))
    return format(decimal, "f" if -20 < whole_digits <= max(shown, 15) else "e")


_CONSTANTS = {"pi": _Number(_PI, _PRECISE), "e": _Number(Fraction(_WORKING.exp(1)), _PRECISE)}
# name: (fewest arguments, most arguments, function)
_FUNCTIONS: dict[str, tuple[int, int, Callable[..., _Number]]] = {
    "sqrt": (1, 1, _sqrt),
    "abs": (1, 1, lambda x: _Number(abs(x.value), x.digits)),
    "round": (1, 2, _round),
    "floor": (1, 1, lambda x: _Number(Fraction(math.floor(_settled(x))), x.digits)),
    "ceil": (1, 1, lambda x: _Number(Fraction(math.ceil(_settled(x))), x.digits)),
    "min": (2, MAX_LENGTH, min),
    "max": (2, MAX_LENGTH, max),
    "gcd": (2, MAX_LENGTH, lambda *xs: _Number(Fraction(math.gcd(*map(_integer, xs))))),
    "factorial": (1, 1, _factorial),
    "pow": (2, 2, _power),
    "exp": (1, 1, lambda x: _power(_CONSTANTS["e"], x)),
    "ln": (1, 1, _ln),
    "log": (1, 2, _log),
    "log10": (1, 1, lambda x: _log(x, _Number(Fraction(10)))),
    "log2": (1, 1, lambda x: _log(x, _Number(Fraction(2)))),
    "sin": (1, 1, _sine),
    "cos": (1, 1, lambda x: _sine(x, 1)),
    "tan": (1, 1, lambda x: _multiply(_sine(x), _sine(x, 1), "/")),
    "radians": (1, 1, lambda x: _multiply(x, _Number(_PI / 180, _PRECISE), "*")),
}
