"""A model of a few kilobytes, and a loopback stand-in for Hugging Face that serves it."""

from __future__ import annotations

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

WIDTH, HEADS, KV_HEADS, VOCABULARY = 64, 2, 1, 260
CHAT_TEMPLATE = "{% for m in messages %}<|start_of_role|>{{ m.role }}<|end_of_role|>{{ m.content }}{% endfor %}"


def weights() -> dict[str, np.ndarray]:
    """One layer of seeded values that bfloat16 holds exactly."""
    layer, narrow = "model.layers.0.", WIDTH // HEADS * KV_HEADS
    shapes = {
        "model.embed_tokens": (VOCABULARY, WIDTH),
        "model.norm": (WIDTH,),
        layer + "input_layernorm": (WIDTH,),
        layer + "post_attention_layernorm": (WIDTH,),
        layer + "self_attn.q_proj": (WIDTH, WIDTH),
        layer + "self_attn.k_proj": (narrow, WIDTH),
        layer + "self_attn.v_proj": (narrow, WIDTH),
        layer + "self_attn.o_proj": (WIDTH, WIDTH),
        layer + "mlp.gate_proj": (96, WIDTH),
        layer + "mlp.up_proj": (96, WIDTH),
        layer + "mlp.down_proj": (WIDTH, 96),
    }
    random = np.random.default_rng(1)
    return {f"{name}.weight": np.float32(random.integers(-64, 65, shape) / 64) for name, shape in shapes.items()}


def safetensors(tensors: dict[str, np.ndarray]) -> bytes:
    header, data = {}, b""
    for name, values in tensors.items():
        bfloat16 = (values.view("<u4") >> 16).astype("<u2").tobytes()
        header[name] = {"dtype": "BF16", "shape": values.shape, "data_offsets": [len(data), len(data) + len(bfloat16)]}
        data += bfloat16
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def repository(chat_template: str = CHAT_TEMPLATE, **changes) -> dict[str, bytes]:
    """The files of a Granite model, with `changes` to its config.json."""
    config = {
        "model_type": "granite",
        "vocab_size": VOCABULARY,
        "max_position_embeddings": 512,
        "num_hidden_layers": 1,
        "hidden_size": WIDTH,
        "intermediate_size": 96,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KV_HEADS,
        "rms_norm_eps": 1e-5,
        "rope_theta": 1e4,
        "embedding_multiplier": 12.0,
        "attention_multiplier": 0.125,
        "residual_multiplier": 0.25,
        "logits_scaling": 8.0,
        "eos_token_id": 257,
    }
    # Byte-level BPE writes a printable byte as itself, and the other 68 as the characters from U+0100 on.
    alphabet = [chr(code) for code in (*range(33, 127), *range(161, 173), *range(174, 324))]
    tokenizer = {
        "pre_tokenizer": {"type": "ByteLevel"},
        "model": {"vocab": {text: number for number, text in enumerate([*alphabet, "ab"])}, "merges": [["a", "b"]]},
        "added_tokens": [
            {"id": 257, "content": "<|end_of_text|>", "special": True},
            {"id": 258, "content": "<tool_call>", "special": False},
        ],
    }
    return {
        "config.json": json.dumps(config | changes).encode(),
        "tokenizer.json": json.dumps(tokenizer).encode(),
        "tokenizer_config.json": json.dumps({"chat_template": chat_template}).encode(),
        "model.safetensors": safetensors(weights()),
    }


class Hub:
    """Every repository name gives `files`. `downloads` lists each file that was asked for, with its first byte."""

    def __init__(self) -> None:
        self.files = repository()
        self.revision = "a" * 40
        self.claimed_sizes: dict[str, int] = {}
        self.downloads: list[tuple[str, int]] = []

    @contextmanager
    def serving(self):
        hub = self

        class Handler(BaseHTTPRequestHandler):
            def do_HEAD(self):
                name = self.path.rpartition("/")[2]
                self.send_response(200)
                self.send_header("ETag", hashlib.sha256(hub.files[name]).hexdigest())
                self.send_header("Content-Length", str(hub.claimed_sizes.get(name, len(hub.files[name]))))
                self.end_headers()

            def do_GET(self):
                first = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
                if self.path.startswith("/api/"):
                    siblings = [{"rfilename": name} for name in hub.files]
                    body = json.dumps({"id": "test/tiny", "sha": hub.revision, "siblings": siblings}).encode()
                else:
                    name = self.path.rpartition("/")[2]
                    hub.downloads.append((name, first))
                    body = hub.files[name][first:]
                self.send_response(206 if first else 200)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *arguments):
                pass

        with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
            yield f"http://127.0.0.1:{server.server_port}"
            server.shutdown()
