"""Scores how similar two requests are by the words that they share."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import groupby

import snowballstemmer

THRESHOLD = 0.45

_MOST_TERMS = 100
_FRAGMENTED = 500
"""How many characters of a text are split into fragments."""
_PIECE_SIZES = {"CJK": 1, "HANGUL": 2, "KATAKANA": 4, "HIRAGANA": 0}
"""The length of a fragment in each script.

A Chinese character is about a word, and a Korean one a syllable. Hiragana mostly spell grammar, so they are left out.
"""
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
    """Return the stems of a text's words, without stop words. The stems contain no search syntax."""
    words = _WORD.findall(unicodedata.normalize("NFKC", text[:4000]).casefold())
    return list(dict.fromkeys(_stem(word) for word in words if word not in _COMMON))[:_MOST_TERMS]


def index_terms(text: str) -> list[str]:
    """Return the terms under which a request is indexed and searched for."""
    pieces = [] if _is_latin(text) else _fragments(text[:_FRAGMENTED])[:_MOST_TERMS]
    return list(dict.fromkeys([*terms(text), *pieces]))


def resemblance(request: str, other: str, others_terms: list[str] | None, *, english: bool = True) -> float:
    """Return how alike two requests are, from 0 to 1. Whole words are compared only in English."""
    if english and _is_latin(request) and _is_latin(other):
        return _cosine(terms(request), others_terms or terms(other))
    return _cosine(_fragments(request[:_FRAGMENTED]), _fragments(other[:_FRAGMENTED]))


def _is_latin(text: str) -> bool:
    letters = [character for character in text[:_FRAGMENTED] if character.isalpha()]
    return 2 * sum(letter.isascii() for letter in letters) >= len(letters)


@lru_cache(maxsize=256)
def _fragments(text: str) -> list[str]:
    """Return short fragments of a text's words, without stop words.

    Comparing fragments needs neither a stemmer nor spaces between words.
    """
    pieces = []
    for size, word in _words_by_script(unicodedata.normalize("NFKC", text).casefold()):
        if word in _stop_words():
            continue
        if size == _PIECE_SIZES["HANGUL"]:  # after its first syllables, a Korean word is mostly grammatical endings
            pieces.append(word[:size])
        else:
            pieces += [word[at : at + size] for at in range(max(1, len(word) - size + 1))]
    return list(dict.fromkeys(piece for piece in pieces if len(piece) > 1 or piece not in _stop_words()))


def _words_by_script(text: str) -> Iterator[tuple[int, str]]:
    """Yield each word of a text with the fragment length for its script."""
    for size, characters in groupby(text, _piece_size):
        if size:
            yield size, "".join(characters)


def _piece_size(character: str) -> int:
    if unicodedata.category(character)[0] not in "LM":  # the vowels of many scripts are marks
        return 0
    return _PIECE_SIZES.get(re.split("[ -]", unicodedata.name(character, ""))[0], 3)


@cache
def _stop_words() -> frozenset[str]:
    """Return the stop words of all languages, because a short request does not show which language it is in."""
    import stopwordsiso

    listed = stopwordsiso.stopwords(stopwordsiso.langs() - {"en"})
    return _COMMON | {unicodedata.normalize("NFKC", word).casefold() for word in listed}


def _cosine(first: list[str], second: list[str]) -> float:
    """Return the cosine similarity of two sets of terms, reduced by a quarter if they share only one term."""
    shared = len(set(first) & set(second))
    if not shared:
        return 0.0
    cosine = shared / math.sqrt(len(first) * len(second))
    return cosine if shared > 1 else cosine * 0.75


@lru_cache(maxsize=20_000)
def _stem(word: str) -> str:
    return str(_STEMMER.stemWord(word))
