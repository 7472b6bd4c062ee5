import math
from contextlib import suppress
from decimal import Decimal

import pytest
from hypothesis import given, settings, strategies as st

from hardwon.errors import ToolError
from hardwon.tools.calculator import calculate

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)

ARITHMETIC = {
    "17*23": "391",
    "0.1+0.2": "0.3",
    "10/4": "2.5",
    "1/3*3": "1",
    "1/3": "0.333333333333333",
    "-2/3": "-0.666666666666667",
    "10**20/3": "33333333333333333333.33",
    "1/3e30": "3.33333333333333e-31",
    "1/2**20": "0.00000095367431640625",
    "2**100": "1267650600228229401496703205376",
    "1e3 + .5": "1000.5",
    "1 - 1.0": "0",
    "-7 // 2": "-4",
    "-7 % 3": "2",
    "7 % -3": "-2",
    "7.5%2": "1.5",
    "7 mod 4": "3",
    "2 * 3^2 + 1": "19",
    "2^3^2": "512",
    "-2^2": "-4",
    "2**-2": "0.25",
    "0**0.5": "0",
    "(-1)**(10**100 + 1)": "-1",
    "1.0001**10000": "2.71814592682522",
    "8**(1/3)": "2",
}
FUNCTIONS = {
    "sqrt(2)": "1.4142135623731",
    "sqrt(2)**2 - 2": "0",
    "floor(sqrt(3)**2)": "3",
    "sqrt(2) * 10**20": "141421356237309504880.17",
    "sqrt(10**120)": "1" + "0" * 60,
    "math.sqrt(6.25)": "2.5",
    "round(2.5)": "3",
    "round(-2.675, 2)": "-2.68",
    "round(1250, -2)": "1300",
    "ceil(-1.5) + abs(-3)": "2",
    "max(1, 7, 3) - min(2, 5)": "5",
    "gcd(120,180)": "60",
    "factorial(20)": "2432902008176640000",
    "pow(2,100) - 2^100": "0",
    "ln(e) + log10(1000) + log2(8) + log(81, 3)": "11",
    "exp(1)": "2.71828182845905",
    "PI": "3.14159265358979",
    "sin(pi)": "0",
    "cos(pi)": "-1",
    "sin(radians(30))": "0.5",
    "tan(pi/4)": "1",
}
AS_TYPED = {
    "6 × 7 − 8 ÷ 2 =": "38",
    "3 x 4x2 = ?": "24",
    "$1,234,567.50 + $0.50": "1234568",
    "sqrt(10,000) * (1,000)": "100000",
    "15% of 80": "12",
    "15 % of $1,000 + 1": "151",
    "80 * 15%": "12",
    "10% + 5%": "0.15",
    "200 * (1 + 5%)^2": "220.5",
    "2(3 + 4)(2)": "28",
    "2π": "6.28318530717959",
    "√16 + 3² + 5!": "133",
    "(1\n + 2)": "3",
}
REFUSED = {
    "": "incomplete",
    "2 +": "incomplete",
    "(2": "incomplete",
    "2)": "Unexpected",
    "1 1/2": "Unexpected",
    "0x10": "Unexpected",
    "5!!": "Unexpected",
    "2 + 2 = 4": "Unexpected",
    "3 apples": "no words or units",
    "__import__('os')": "Unexpected",
    "20% off 80": "Unexpected",
    "1,5 + 2": "decimals with a point",
    "1.234,567": "decimals with a point",
    "0,500": "decimals with a point",
    "12,34,567": "decimals with a point",
    "max(1,200, 900)": "ambiguous",
    "round(1,234)": "ambiguous",
    "80 + 15%": "ambiguous",
    "1.05 - 1% + 1": "ambiguous",
    "80 + 100%": "ambiguous",
    "10%-3": "ambiguous",
    "6/2(1+2)": "ambiguous",
    "log(100)": "ln",
    "sqrt 4": "brackets",
    "sqrt(1, 2)": "at most 1",
    "1/0": "zero",
    "1 % 0": "zero",
    "0**-1": "zero",
    "tan(pi/2)": "undefined",
    "sqrt(-1)": "negative",
    "ln(0)": "above zero",
    "factorial(2.5)": "whole number",
    "factorial(-1)": "not negative",
    "9**9**9": "4000 digits",
    "0.5**99999999": "4000 digits",
    "10**3000 * 10**3000": "4000 digits",
    "exp(1e9)": "4000 digits",
    "factorial(10**9)": "4000 digits",
    "1e999999999": "4000 digits",
    "1e-999999999": "4000 digits",
    "round(1, 10**9)": "100 places",
    "sin(1e100)": "too large",
}


@pytest.mark.parametrize(("expression", "expected"), (ARITHMETIC | FUNCTIONS | AS_TYPED).items())
def test_value(expression, expected):
    assert calculate(expression) == expected


@pytest.mark.parametrize(("expression", "advice"), REFUSED.items())
def test_refusal_says_what_is_wrong(expression, advice):
    with pytest.raises(ToolError, match=advice):
        calculate(expression)


def test_a_big_integer_is_given_in_full():
    assert calculate("1000!") == str(math.factorial(1000))


@pytest.mark.parametrize("opening", ["(", "-", "2^", "√", "abs(", "1% of "])
def test_deep_nesting_is_refused(opening):
    with pytest.raises(ToolError, match="nested"):
        calculate(opening * 300 + "1")


def test_length_is_limited_but_a_long_sum_is_not_deep():
    assert calculate("+".join("1" * 1000)) == "1000"
    with pytest.raises(ToolError, match="2000 characters"):
        calculate("+".join("1" * 1001))


@seeded
@given(*[st.decimals(-(10**5), 10**5, places=4)] * 3)
def test_decimals_are_exact(a, b, c):
    assert Decimal(calculate(f"{a} * {b} - {c}")) == a * b - c


PARTS = ["0", "1", "2.5", "9999", "1e3999", "1e-3999", "pi", "sqrt(", "ln(", "sin(", "round(", " of ", "**"]


@seeded
@given(st.lists(st.sampled_from([*PARTS, *"+-*/%()!, "]) | st.characters(), max_size=8).map("".join))
def test_any_text_gives_a_number_or_a_tool_error(expression):
    with suppress(ToolError):
        assert Decimal(calculate(expression)).is_finite()
