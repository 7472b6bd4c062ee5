"""Converts Granite and SmolLM3, which Ollama can run but not import, from safetensors to a 4-bit GGUF file."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Format, TokenType
from gguf.utility import LocalTensor, SafetensorsLocal
from numpy.typing import NDArray

ARCHITECTURES = {"granite": gguf.MODEL_ARCH.GRANITE, "smollm3": gguf.MODEL_ARCH.SMOLLM3}
"""The architectures that can be converted, by the `model_type` of config.json."""

_SOURCE_FORMATS = {"BF16": Format.BF16, "F16": Format.F16, "F32": Format.F32}
_LLAMA_3_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# GGUF does not hold the patterns that split text before tokenizing, only llama.cpp's name for them.
_PRE_TOKENIZERS: dict[tuple[str, ...], str] = {(): "refact", (_LLAMA_3_SPLIT,): "smaug-bpe"}


@dataclass(frozen=True)
class _Tensor:
    name: str
    source: LocalTensor
    rotary_heads: int | None

    @property
    def format(self) -> Format:
        if len(self.source.shape) == 1:
            return Format.F32
        # These two choose the next token, and suffer most from rounding.
        return Format.Q8_0 if self.name in ("token_embd.weight", "output.weight") else Format.Q4_0

    @property
    def size(self) -> int:
        return math.prod(gguf.quant_shape_to_byte_shape(self.source.shape, self.format))

    def quantize(self) -> NDArray[Any]:
        rows = self.source.mmap_bytes().reshape(*self.source.shape[:-1], -1)
        values = gguf.dequantize(rows, _SOURCE_FORMATS[self.source.dtype])
        if self.rotary_heads:
            # Transformers rotates row i of a head with row i + half. GGUF rotates neighbours.
            halves = values.reshape(self.rotary_heads, 2, -1, *values.shape[1:])
            values = halves.swapaxes(1, 2).reshape(values.shape)
        return gguf.quantize(values, self.format)


class Converter:
    """Converts the model in a folder to a GGUF file.

    The constructor checks the settings, so that an unsupported model is refused before its weights are downloaded.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._config = json.loads((folder / "config.json").read_bytes())
        self._tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
        self._architecture = ARCHITECTURES[self._config["model_type"]]
        steps = self._tokenizer["pre_tokenizer"].get("pretokenizers", [])
        self._patterns = tuple(step["pattern"].get("Regex") for step in steps if step["type"] == "Split")
        if self._patterns not in _PRE_TOKENIZERS:
            raise ValueError("hardwon cannot convert this model's tokenizer. Name a repository with a GGUF file.")
        if self._config.get("rope_scaling") or "rope_theta" not in self._config:
            raise ValueError("hardwon cannot convert this model's RoPE settings. Name a repository with a GGUF file.")

    def write(self, target: Path, progress: Callable[[int, int], None]) -> None:
        """Write the file one tensor at a time, telling `progress` the bytes done and their total."""
        draft = target.with_suffix(".partial")
        writer = gguf.GGUFWriter(draft, gguf.MODEL_ARCH_NAMES[self._architecture])
        self._add_settings(writer)
        self._add_tokenizer(writer)
        tensors = self._tensors()
        for tensor in tensors:
            writer.add_tensor_info(tensor.name, tensor.source.shape, np.dtype(np.float32), tensor.size, tensor.format)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        done, total = 0, sum(tensor.size for tensor in tensors)
        for tensor in tensors:
            writer.write_tensor_data(tensor.quantize())
            done += tensor.size
            progress(done, total)
        writer.close()
        draft.replace(target)

    def _add_settings(self, writer: gguf.GGUFWriter) -> None:
        config = self._config
        writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_0)
        writer.add_vocab_size(config["vocab_size"])
        writer.add_context_length(config["max_position_embeddings"])
        writer.add_block_count(config["num_hidden_layers"])
        writer.add_embedding_length(config["hidden_size"])
        writer.add_feed_forward_length(config["intermediate_size"])
        writer.add_head_count(config["num_attention_heads"])
        writer.add_head_count_kv(config["num_key_value_heads"])
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
        writer.add_rope_freq_base(config["rope_theta"])
        writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
        if self._architecture == gguf.MODEL_ARCH.GRANITE:
            writer.add_embedding_scale(config["embedding_multiplier"])
            writer.add_attention_scale(config["attention_multiplier"])
            writer.add_residual_scale(config["residual_multiplier"])
            writer.add_logit_scale(config["logits_scaling"])

    def _add_tokenizer(self, writer: gguf.GGUFWriter) -> None:
        size = self._config["vocab_size"]
        texts = [f"[PAD{number}]" for number in range(size)]
        types = [TokenType.UNUSED] * size
        for text, number in self._tokenizer["model"]["vocab"].items():
            texts[number], types[number] = text, TokenType.NORMAL
        for added in self._tokenizer["added_tokens"]:
            texts[added["id"]] = added["content"]
            types[added["id"]] = TokenType.CONTROL if added["special"] else TokenType.USER_DEFINED
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(_PRE_TOKENIZERS[self._patterns])
        writer.add_token_list(texts)
        writer.add_token_types(types)
        gguf.SpecialVocab(self._folder, load_merges=True).add_to_gguf(writer)

    def _tensors(self) -> list[_Tensor]:
        names = gguf.get_tensor_name_map(self._architecture, self._config["num_hidden_layers"])
        heads = {"q_proj": self._config["num_attention_heads"], "k_proj": self._config["num_key_value_heads"]}
        tensors = []
        for file in sorted(self._folder.glob("*.safetensors")):
            for key, source in SafetensorsLocal(file).tensors.items():
                name = names.get_name(key, try_suffixes=(".weight", ".bias"))
                if name is None or source.dtype not in _SOURCE_FORMATS:
                    raise ValueError(f"hardwon cannot convert the tensor {key} ({source.dtype}).")
                tensors.append(_Tensor(name, source, heads.get(key.split(".")[-2])))
        return tensors
