"""Embeds text with the MiniLM model in this process, so that no text leaves the machine."""

from __future__ import annotations

import asyncio
import os
import re
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from hardwon.embeddings import EmbedderUnavailable

T = TypeVar("T")

_MOST_TOKENS = 128
_RESCORED_TOKENS = 64
"""The longest text that is rescored. Comparing longer texts token by token would make recall too slow."""
_THREADS = ThreadPoolExecutor(2, thread_name_prefix="hardwon-embeddings")


class LocalEmbedder:
    name = "all-MiniLM-L6-v2"

    def __init__(self, locate: Callable[[], Path | None]) -> None:
        """Create the embedder. The model loads on first use, so a run that needs no vectors does not wait for it."""
        self._locate = locate

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        return await self._run(lambda model: [model.vectors(text)[0].tolist() for text in texts])

    async def understands(self, texts: Sequence[str]) -> list[bool]:
        return await self._run(lambda model: [model.understands(text) for text in texts])

    async def rescore(self, query: str, candidates: Sequence[str], cosines: Sequence[float]) -> list[float]:
        def rescore(part: slice) -> Awaitable[list[float]]:
            return self._run(lambda model: model.rescore(query, candidates[part], cosines[part]))

        half = len(candidates) // 2
        first, second = await asyncio.gather(rescore(slice(half)), rescore(slice(half, None)))
        return first + second

    async def cosines(self, query: str, texts: Sequence[str]) -> list[float]:
        return await self._run(lambda model: [float(model.vectors(query)[0] @ model.vectors(t)[0]) for t in texts])

    async def close(self) -> None:
        pass

    async def _run(self, work: Callable[[_Model], T]) -> T:
        if (folder := self._locate()) is None:
            raise EmbedderUnavailable("The embedding model is not installed. `hardwon up` downloads it (24 MB).")
        return await asyncio.get_running_loop().run_in_executor(_THREADS, lambda: work(_load(folder)))


class _Model:
    def __init__(self, folder: Path) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime
        import stopwordsiso
        from tokenizers import Tokenizer, Truncation

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(folder / "onnx/model_quantized.onnx", options)
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        tokenizer.padding, tokenizer.truncation = None, Truncation(max_length=_MOST_TOKENS)
        self._tokenizer = tokenizer.compile()
        self.vectors = lru_cache(maxsize=256)(self._vectors)
        self._is_known = lru_cache(maxsize=20_000)(self._has_word)
        english, others = stopwordsiso.stopwords("en"), stopwordsiso.stopwords(stopwordsiso.langs() - {"en"})
        self._english_words = {word for word in english - others if len(word) > 2} | {"my", "the"}
        self._foreign_words = others - english

    def understands(self, text: str) -> bool:
        """Return whether a text is English, judging by its script, its stop words and the model's vocabulary."""
        words = [word for word in re.findall(r"[^\W_]+", text) if word.isalpha()]
        if _is_mostly([word for word in words if not word.isascii()], words):
            return False
        # Capitalised words after the first are left out, because names say nothing about the language.
        ordinary = [word.casefold() for index, word in enumerate(words) if index == 0 or not word[0].isupper()]
        foreign = [word for word in ordinary if word in self._foreign_words or not self._is_known(word)]
        return len(foreign) < 2 or not self._english_words.isdisjoint(ordinary) or not _is_mostly(foreign, ordinary)

    def _has_word(self, word: str) -> bool:
        # one token for the word, and the start and end tokens
        return word.isascii() and len(self._tokenizer.encode(word).ids) <= 3

    def rescore(self, query: str, candidates: Sequence[str], cosines: Sequence[float]) -> list[float]:
        """Return scores that combine each candidate's cosine with a comparison token by token.

        A text's vector is the mean of its tokens' vectors, which blurs the one word that may tell two requests apart.
        So each token is also matched with its nearest token in the other text. The query's tokens count double.
        """
        scores = list(cosines)
        if not self._is_short(query):
            return scores
        tokens = self.vectors(query)[1]
        for index, text in enumerate(candidates):
            if self._is_short(text):
                pairs = tokens @ self.vectors(text)[1].T
                scores[index] = float(cosines[index] + 2 * pairs.max(axis=1).mean() + pairs.max(axis=0).mean()) / 4
        return scores

    def _is_short(self, text: str) -> bool:
        return 2 < len(self._tokenizer.encode(text).ids) <= _RESCORED_TOKENS

    def _vectors(self, text: str) -> tuple[Any, Any]:
        """Return the text's vector and its tokens' vectors, all normalised to length one.

        Texts are embedded one at a time. The model is quantised, so in a batch each text would affect the others'
        vectors.
        """
        import numpy as np

        ids = np.array([self._tokenizer.encode(text).ids], dtype=np.int64)
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        tokens = self._session.run(None, feed)[0][0]
        mean, words = tokens.mean(axis=0), tokens[1:-1]
        return mean / np.linalg.norm(mean), words / np.linalg.norm(words, axis=1, keepdims=True)


def _is_mostly(some: Sequence[str], words: Sequence[str]) -> bool:
    """Return whether `some` of the words make up more than half of all their letters."""
    return 2 * len("".join(some)) > len("".join(words))


@lru_cache(maxsize=1)
def _load(folder: Path) -> _Model:
    try:
        return _Model(folder)
    except ImportError:
        raise EmbedderUnavailable(
            "onnxruntime is not installed: some platforms have no build. Set learning.embeddings to a server's model."
        ) from None
    except Exception as error:
        raise EmbedderUnavailable(f"The embedding model cannot be loaded: {error}. Delete {folder}.") from error
