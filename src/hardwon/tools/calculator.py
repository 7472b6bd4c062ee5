"""The built-in calculator's parser, which reads an expression as people and models write it."""

from __future__ import annotations

import re
from fractions import Fraction

from hardwon.errors import ToolError
from hardwon.tools import arithmetic
from hardwon.tools.arithmetic import Number

MAX_LENGTH = 2000
MAX_DEPTH = 50

# The advice has no example, because a small model would send the example and give its value as the answer.
_ADVICE = "Send one expression of numbers and + - * / ** ( ), with no words or units."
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


def calculate(expression: str) -> str:
    """Return the value of an arithmetic expression, or raise ToolError saying how to correct it."""
    if len(expression) > MAX_LENGTH:
        raise ToolError(f"The expression is over {MAX_LENGTH} characters long. Work it out in parts.")
    try:
        return arithmetic.to_text(_Parser(_tokens(expression)).evaluate())
    except ZeroDivisionError:
        raise ToolError("Division by zero: the result is undefined. Check the divisor.") from None


def _tokens(expression: str) -> list[str]:
    """Normalize an expression's symbols and thousands separators, and split it into tokens."""
    text = " ".join(expression.lower().translate(_SYMBOLS).split())
    text = re.sub("[⁰¹²³⁴⁵⁶⁷⁸⁹⁻]+", lambda power: "**" + power[0].translate(_SUPERSCRIPTS), text)
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    enclosing = [""]

    def drop_thousands_commas(match: re.Match[str]) -> str:
        if "," not in match[0]:
            if match[0] != ")":
                enclosing.append(match[1])
            elif len(enclosing) > 1:
                enclosing.pop()
            return match[0]
        fewest, most, _ = arithmetic.FUNCTIONS.get(enclosing[-1], (1, 1, None))
        if most == 1:
            return match[0].replace(",", "")
        if fewest > 1 and ",0" not in match[0] and text[match.start() - 1] + text[match.end() :][:1] == "()":
            return match[0]  # gcd(120,180): read as one number, the call would lack an argument
        raise ToolError(f"{match[0]} is ambiguous. Drop thousands commas, and put ', ' between arguments.")

    return _TOKEN.findall(_COMMAS.sub(drop_thousands_commas, text))


class _Parser:
    """A recursive-descent parser that evaluates as it reads, with one method for each level of precedence."""

    def __init__(self, tokens: list[str]) -> None:
        self._tokens = ["", *reversed(tokens)]
        self._depth = 0

    def evaluate(self) -> Number:
        number = self._sum()
        self._expect("")
        return number

    def _take(self, *choices: str) -> str:
        return self._tokens.pop() if self._tokens[-1] in choices else ""

    def _expect(self, token: str) -> None:
        if (found := self._tokens.pop()) != token:
            raise _unexpected(found)

    def _sum(self) -> Number:
        left = self._product()
        while sign := self._take("+", "-"):
            right = self._product()
            plain = right if left.percent else left
            if left.percent != right.percent and plain.value != 1:  # 1 + 5% is 1.05 on either reading
                raise ToolError(_PERCENT)
            left = arithmetic.add(left, right, sign)._replace(percent=left.percent and right.percent)
        return left

    def _product(self) -> Number:
        left, divided = self._signed(), False
        while (symbol := self._take("*", "/", "//", "mod")) or self._tokens[-1] in ("(", "pi", "sqrt", "√"):
            if not symbol and divided:
                raise ToolError("That is ambiguous. Write out each *, and put the whole divisor in brackets.")
            left, divided = arithmetic.multiply(left, self._signed(), symbol), symbol in ("/", "//", "mod")
        return left

    def _signed(self) -> Number:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise ToolError(f"The expression is nested over {MAX_DEPTH} deep. Work it out in parts.")
        if sign := self._take("+", "-"):
            number = self._signed()
            number = number._replace(value=-number.value) if sign == "-" else number
        else:
            number = self._operand()
            if self._take("!"):
                number = arithmetic.factorial(number)
            if self._take("**"):
                number = arithmetic.power(number, self._signed())
            if self._take("%"):
                number = arithmetic.checked(number.value / 100, number.digits)._replace(percent=True)
                number = arithmetic.multiply(number, self._signed(), "*") if self._take("of") else number
        self._depth -= 1
        return number

    def _operand(self) -> Number:
        token = self._tokens.pop()
        if token == "(":
            number = self._sum()
            self._expect(")")
            return number
        if token == "√":
            return arithmetic.sqrt(self._signed())
        if token in arithmetic.CONSTANTS:
            return arithmetic.CONSTANTS[token]
        if token in arithmetic.FUNCTIONS:
            return self._call(token)
        if not re.match(r"\.?[0-9]", token):
            raise _unexpected(token)
        if abs(int(token.partition("e")[2] or 0)) > arithmetic.MAX_DIGITS:
            raise ToolError(arithmetic.TOO_BIG)
        return arithmetic.checked(Fraction(token), arithmetic.EXACT)

    def _call(self, name: str) -> Number:
        fewest, most, function = arithmetic.FUNCTIONS[name]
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
        return ToolError(f"The expression is incomplete: a number or a closing bracket is missing. {_ADVICE}")
    if token == ",":
        return ToolError(f"A comma is ambiguous there. Write decimals with a point, as in 1234.5. {_ADVICE}")
    known = f" The names known are pi, e, {', '.join(arithmetic.FUNCTIONS)}." if token[0].isalpha() else ""
    return ToolError(f"Unexpected {token[:30]!r}. {_ADVICE}{known}")
