"""The benchmarks that read data sets, each on a few made-up rows. tests/evals has the learning benchmark."""

import json
import re

from hardwon.testing import say
from support.benchmarks import run_benchmark, write_lines

PROBLEM = {"question": "A hen lays 3 eggs a day. How many does she lay in a week?", "answer": "21"}
REQUESTS = {
    "card": "My new bank card has not arrived in the post",
    "rate": "What is the exchange rate for euros today",
    "alarm": "Wake me up at seven tomorrow morning",
    "pizza": "Order a large pizza with mushrooms",
}


def test_parser(offline):
    output = run_benchmark(offline, "parser --sizes 1")
    assert re.search(r"replies.jsonl +(\d+) of \1\n", output) and re.search(r"\nend tokens +[\d.]+\n", output)


def test_conformance(offline):
    def recorded(body, **more):
        return {"status": 200, "headers": {"content-type": "application/json"}, "body": json.dumps(body), **more}

    completion, usage = say("Hi").body, {"input_tokens": 10, "output_tokens": 5}
    expected = {"text": "Hi", "tool_calls": [], "finish_reason": "stop", "usage": completion["usage"]}
    row = recorded(completion, provider="localhost", model="small", expected=expected, next_request=None)
    write_lines(offline, "chat_completions.jsonl", [row])
    said = {"type": "message", "id": "m", "role": "assistant", "status": "completed"}
    text = {"type": "output_text", "text": "Hi", "annotations": []}
    response = {"id": "r", "created_at": 1, "status": "completed", "output": [said | {"content": [text]}]}
    message = said | {"stop_reason": "end_turn", "content": [{"type": "text", "text": "Hi"}]}
    for name, body in (("responses", response), ("anthropic_messages", message)):
        path = "/v1/" + name.removeprefix("anthropic_")
        call = recorded(body | {"model": "small", "usage": usage}, path=path, request={"model": "small"})
        write_lines(offline, f"{name}.jsonl", [{"cassette": name, "calls": [call]}])

    output = run_benchmark(offline, "conformance --data data")
    assert "1  right by base_url" in output and output.count("1  conversations right") == 2


def test_recall(project):
    def rows(key, *splits):
        return [{"text": text, key: name, "split": split} for split in splits for name, text in REQUESTS.items()]

    unrelated = {"text": "How do whales sleep", "intent": "none", "split": "unrelated"}
    write_lines(project, "clinc150.jsonl", [*rows("intent", "stored", "query", "query"), unrelated])
    write_lines(project, "workbench-tasks.jsonl", [{"group": 1, "query": "Cancel my next meeting"}] * 2)
    write_lines(project, "banking77.jsonl", rows("label", "learn", "dev"))
    write_lines(project, "gsm8k.jsonl", [PROBLEM])

    output = run_benchmark(project, "recall quality speed examples example-speed --data data --sizes 10")
    assert "CLINC150: a right lesson for 100.0% of 8 queries" in output
    assert "Banking77, 0% wrong, 4 queries: given any 100.0%" in output
    assert "10 failures: p50" in output and "10 examples: p50" in output


def test_gsm8k(project, model):
    write_lines(project, "gsm8k.jsonl", [PROBLEM])
    model.script(["21"])
    report = json.loads(run_benchmark(project, "gsm8k data/gsm8k.jsonl --model scripted --json"))
    assert report["variants"][0]["passed"] == 1


def test_evals_goes_on_after_its_kill(project):
    write_lines(project, "gsm8k.jsonl", [PROBLEM])
    output = run_benchmark(project, "evals --data data --problems 1 --smoke")
    assert "redone: 0. Runs in the journal: 2. Requests in the model server's log: 3." in output


def test_dashboard(project):
    output = run_benchmark(project, "dashboard --runs 100 --size 2")
    assert len(re.findall(r" ms \|\n", output)) == 15 and "| 2 items |" in output
