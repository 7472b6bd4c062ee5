"""Writes the Modelfile that tells Ollama how to prompt and run a model."""

from __future__ import annotations

import os
from pathlib import Path

from hardwon.stack.ollama_server import CONTEXT_WINDOW

# Ollama cannot run a model's own Jinja chat template. The first of these marks that the template holds names
# the file in modelfiles/ that does the same in Ollama's syntax.
_FORMATS = {"<|start_of_role|>": "granite", "Reasoning Mode: ": "smollm3", "<|im_start|>": "chatml"}


def chat_format(chat_template: str) -> str | None:
    """Name the format of a Jinja chat template, or return None to leave it to Ollama. With no template it is ChatML."""
    if not chat_template:
        return "chatml"
    return next((name for mark, name in _FORMATS.items() if mark in chat_template), None)


def modelfile(source: str, chat: str | None) -> str:
    lines = [f"FROM ./{source}"]
    if chat:
        lines.append((Path(__file__).with_name("modelfiles") / f"{chat}.txt").read_text())
    # Ollama's default penalty on repeats keeps a model from copying a number, or naming the same tool again.
    lines += ["PARAMETER repeat_penalty 1", f"PARAMETER num_ctx {CONTEXT_WINDOW}"]
    # Ollama takes one thread for each physical core, which leaves half of a small virtual machine idle.
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if cpus <= 4:
        lines.append(f"PARAMETER num_thread {cpus}")
    return "\n".join(lines) + "\n"
