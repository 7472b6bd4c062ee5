"""How alike two requests are, by the words that they share."""

from __future__ import annotations

import math
import re
import unicodedata
from functools import lru_cache

import snowballstemmer

THRESHOLD = 0.45

_MOST_TERMS = 100
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W_\u3040-\u30ff\u3400-\u9fff]{1,40}")
_STEMMER = snowballstemmer.stemmer("english")
_COMMON = frozenset(
    """a about after all also am an and any are as at be been but by can could d did do does for from get give
    had has have he her here him his how i if in into is it its just know let like ll m many me much my need
    no not now of on one or our out please re s she should so some t tell than that the their them then there
    these they this those to too up us ve want was we were what whats when where which who why will with would
    you your""".split()  # noqa: SIM905
)


def terms(text: str) -> list[str]:
    """Return the stems of a text's telling words. They hold no search syntax."""
    words = _WORD.findall(unicodedata.normalize("NFKC", text[:4000]).casefold())
    return list(dict.fromkeys(_stem(word) for word in words if word not in _COMMON))[:_MOST_TERMS]


def similarity(first: list[str], second: list[str]) -> float:
    """Return the cosine of two sets of terms, marked down if just one word is shared."""
    shared = len(set(first) & set(second))
    if not shared:
        return 0.0
    cosine = shared / math.sqrt(len(first) * len(second))
    return cosine if shared > 1 else cosine * 0.75


@lru_cache(maxsize=20_000)
def _stem(word: str) -> str:
    return str(_STEMMER.stemWord(word))
