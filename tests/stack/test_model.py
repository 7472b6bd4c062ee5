from __future__ import annotations

from dataclasses import replace

import psutil
import pytest
from openai import OpenAI

from hardwon.errors import StackError
from hardwon.stack import programs
from hardwon.stack.cache import Cache
from hardwon.stack.local import MODEL_CONTEXT_WINDOW, default_cache, model_name
from hardwon.stack.model_server import ModelServer
from support import tiny_model

pytestmark = pytest.mark.ollama

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"


def complete(info, question: str, max_tokens: int):
    with OpenAI(base_url=info.base_url, api_key="unused", max_retries=0) as client:
        messages = [{"role": "user", "content": question}]
        return client.chat.completions.create(model=info.name, messages=messages, temperature=0, max_tokens=max_tokens)


@pytest.fixture(autouse=True)
def usual_port(monkeypatch) -> None:
    """A port that nothing else on the machine competes for, so that a restart finds it free."""
    monkeypatch.setattr(ModelServer, "usual_ports", (0,))


def test_the_model_answers_and_comes_back_after_a_kill(new_stack, kill, is_gone, listeners, shuts_out_others):
    stack = new_stack("a hôme")
    first = stack.start_model(REPO)
    assert (first.name, first.context_window) == (model_name(REPO), MODEL_CONTEXT_WINDOW)
    reply = complete(first, "What is the capital of France?", 12)
    assert "Paris" in reply.choices[0].message.content
    assert reply.usage.prompt_tokens > 7
    assert 0 < reply.usage.completion_tokens <= 12
    assert {host for host, _ in listeners(first.pid)} == {"127.0.0.1"}
    assert [shuts_out_others(port) for _, port in listeners(first.pid)] == [True, True]  # the server's, the runner's

    runners = psutil.Process(first.pid).children(recursive=True)
    assert len(runners) > 1
    kill(first.pid)
    second = stack.start_model(REPO)
    assert second.base_url == first.base_url
    assert all(is_gone(runner.pid) for runner in runners)
    assert complete(second, "Say hello.", 4).choices[0].message.content
    assert stack.down() == ["model"]
    assert not stack.model().running


@pytest.fixture
def tiny_stack(new_stack, tmp_path, monkeypatch):
    """A stack with an empty cache, but for Ollama."""
    ollama = programs.ollama(Cache(default_cache(), print))
    monkeypatch.setattr(programs, "ollama", lambda cache: ollama)
    return new_stack(cache=tmp_path / "cache")


def test_a_converted_model_runs_and_is_still_offered_after_a_change_of_model(tiny_stack, hub, tmp_path):
    first = tiny_stack.start_model("test/granite")
    hub.files = tiny_model.repository("<|im_start|>Reasoning Mode: ", model_type="smollm3")
    second = tiny_stack.start_model("test/smollm3")
    for name in (first.name, second.name):
        assert complete(replace(second, name=name), "ab", 2).usage.completion_tokens > 0
    assert not list((tmp_path / "cache").rglob("*.safetensors"))


def test_a_model_with_an_unknown_chat_format_is_refused(tiny_stack, hub):
    hub.files = tiny_model.repository("{% for m in messages %}A format of its own: {{ m.content }}{% endfor %}" * 9)
    with pytest.raises(StackError, match="knows the chat format of test/tiny"):
        tiny_stack.start_model("test/tiny")
