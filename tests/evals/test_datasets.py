"""Reading data sets as people save them, and checking an eval before it starts."""

import gzip
import json

import pytest
from hypothesis import given, strategies as st

from hardwon import UsageError
from hardwon.evals import datasets, export
from hardwon.evals.cases import Columns
from hardwon.evals.design import design
from hardwon.settings.loading import load_settings
from hardwon.tools.builtin import calculator

CASES = [{"input": "Café, or tea?", "target": "tea"}, {"input": "Why?", "target": "007"}]
CHATS = [
    {"input": [{"role": "user", "content": "Café, or tea?"}], "target": "tea"},
    {"input": [{"role": "user", "content": [{"type": "text", "text": "Why?"}]}], "target": "007"},
]
PACKED = gzip.compress("\n".join(map(json.dumps, CASES)).encode(), mtime=0)


def read(tmp_path, name, content, **columns):
    (path := tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return datasets.read(path, Columns(**columns))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'request,expected\n"Café, or tea?",tea\nWhy?,007\n'),
        ("a.csv", '\ufeffRequest , EXPECTED\r\n"Café, or tea?", tea\r\n\r\n,\r\nWhy?,007'),
        ("a.csv", "sep=;\nQuestion;Answer;;\nCafé, or tea?;tea;;\nWhy?;007;;\n"),
        ("a.CSV", 'Our cases, March\r\rexpected,request\rtea,"Café, or tea?"\rexpected,request\r007,Why?\r'),
        ("a.tsv", "Expected Output\tprompt\ntea\tCafé, or tea?\n007\tWhy?\n"),
        ("a.jsonl", '\ufeff{"Request": "Café, or tea?", "expected": "tea"}\r\n\r\n{"input": "Why?", "target": "007"}'),
        ("a.json", '[{"request": "Café, or tea?", "answer": "tea"},\n {"request": "Why?", "answer": "007"}]'),
        ("a.jsonl.gz", PACKED),
        ("a.CSV.GZ", gzip.compress('request,expected\n"Café, or tea?",tea\nWhy?,007'.encode(), mtime=0)),
        ("a.json", json.dumps({"name": "a", "authors": [{"name": "b"}], "examples": CASES}, indent=2)),
        ("a.json", json.dumps({"data": CASES})),
        ("a.json", json.dumps({"data": CASES}).replace("}, ", "},\n")),
        ("a.jsonl", "\n".join(map(json.dumps, CHATS))),
        ("a.txt", '{"request": "Caf\\u00e9, or tea?", "answer": "tea"}\n{"request": "Why?", "answer": "007"}\n'),
    ],
)
def test_the_same_cases_are_read_however_they_were_saved(tmp_path, name, content):
    found = [(case.id, case.request, case.expected) for case in read(tmp_path, name, content).cases]
    assert found == [("1", "Café, or tea?", "tea"), ("2", "Why?", "007")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "request,expected\n", "has no cases"),
        ("a.csv", "text,label\nWhy?,7\n", "no header with a column named 'request'.*--request-column"),
        ("a.csv", 'request,expected\n"a\nb",1\nTea, or not?,7\n', "a.csv:4 has 3 cells.*quotes"),
        ("a.csv", 'request,expected\nWhy?,1\n"Why not?,7\nHow?,8\n', "a.csv:3: unexpected end of data"),
        ("a.csv", "request,expected\n ,7\n", "a.csv:2: the request is empty"),
        ("a.csv", "request,Request\na,b\n", "'request' is given twice"),
        ("a.csv", "question,prompt\na,b\n", "both 'question' and 'prompt'"),
        ("a.csv", "id,request\nx,a\nx,b\n", "a.csv:3 has the id 'x', and so has .*a.csv:2"),
        ("a.csv", "request,inputs\na,tone=dry\n", "a.csv:2: `inputs` should be a JSON object"),
        ("a.csv", "request\nCafé\n".encode("cp1252"), "a.csv:2 is not UTF-8"),
        ("a.csv", "request\nWhy?\n".encode("utf-16"), "a.csv:1 is not UTF-8"),
        ("a.csv", "query,kind,expected\nhi,question,1\n", "no header with a column named 'request'"),
        ("a.jsonl.gz", PACKED[:-9], "cannot be unpacked"),
        ("a.jsonl.gz", '{"request": "a"}', "take .gz off its name"),
        ("a.zip", b"PK", "is an archive"),
        ("a.json", json.dumps({"train": CASES, "test": CASES}), "cases under 'train' and 'test'"),
        ("a.json", '{"examples": [{"text": "a"}]}', "item 1 has no request. Its fields are 'text'"),
        ("a.jsonl", json.dumps({"input": [{"role": "system", "content": "a"}]}), "messages from 'system'"),
        ("a.jsonl", json.dumps({"input": [{"role": "user", "content": [{"type": "image"}]}]}), "not text"),
        ("a.xlsx", b"PK", "is a workbook"),
        ("a.jsonl", '{"request": "a"}\n{"request": "b",}\n', "a.jsonl:2 is not JSON"),
        ("a.jsonl", '{"request": "a", "request": "b"}\n', "a.jsonl:1: 'request' is given twice"),
        ("a.jsonl", '{"request": [{"role": "user"}]}\n', "should be text"),
        ("a.json", '[{"request": "a"}, "b"]', "a.json, item 2 is not an object"),
        ("a.json", '[\n{"request": "a"}\n{"request": "b"}]', "a.json:3 is not JSON"),
        ("a.csv", "```csv\nrequest\nWhy?\n```", "Markdown fence"),
    ],
)
def test_a_faulty_data_set_is_refused_with_its_line(tmp_path, name, content, message):
    with pytest.raises(UsageError, match=message):
        read(tmp_path, name, content)


def test_a_lone_case_with_a_list_of_its_own_is_one_case(tmp_path):
    for indent in (None, 2):
        content = json.dumps({"request": "How?", "examples": CASES}, indent=indent)
        assert [case.request for case in read(tmp_path, "a.json", content).cases] == ["How?"]


def test_the_limit_holds_for_what_a_file_unpacks_to(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets, "MOST_BYTES", 10_000)
    with pytest.raises(UsageError, match="limit of 10,000 bytes unpacked"):
        read(tmp_path, "a.jsonl.gz", gzip.compress(b" " * 1_000_000))


def test_columns_can_be_named(tmp_path):
    (case,) = read(tmp_path, "a.csv", "The Text;Label;answer\nWhy?;7;8\n", request="the text", expected="Label").cases
    assert (case.request, case.expected, case.fields["answer"]) == ("Why?", "7", "8")


def test_a_data_set_over_the_limit_is_refused_unless_only_its_start_is_taken():
    rows = [{"request": "Why?"}] * (datasets.MOST_CASES + 1)
    assert len(datasets.read(rows, Columns(), limit=3).cases) == 3
    with pytest.raises(UsageError, match="over the limit of 20,000 cases"):
        datasets.read(rows, Columns())


@given(st.text("'=+-@\t\r\n ,;\"\\\x00\x1b\u2028aé＝", min_size=1).filter(str.strip))
def test_exported_text_reads_back_the_same(tmp_path_factory, text):
    row = {"id": "a", "request": text, "expected": text, "inputs": {"k": text}, "scope": "-s", "error": text}
    for name, content in (("a.csv", export.as_csv([row])), ("a.jsonl", export.as_jsonl([row]))):
        (case,) = read(tmp_path_factory.getbasetemp(), name, content).cases
        assert (case.request, case.expected, case.inputs, case.scope) == (text, text, {"k": text}, "-s")


def plan(rows=({"request": "Why?", "expected": "7"},), **options):
    return design(rows, options, load_settings(), {"calculator": calculator})


def test_a_case_gives_the_inputs_that_its_chain_declares(offline):
    offline.write("chains/toned.yaml", "inputs: {tone: null, length: short}\nsteps: [{name: a}]")
    rows = [{"request": "a", "Tone": "dry", "note": "x"}, {"request": "b", "inputs": {"tone": "warm"}, "length": ""}]
    chosen = plan(rows, chains=["toned"], scorer="completes")
    assert [chosen.input(chosen.plan(), n)[1].inputs for n in (0, 1)] == [{"tone": "dry"}, {"tone": "warm"}]
    with pytest.raises(UsageError, match="Case 3: The chain toned needs the input 'tone'"):
        plan([*rows, {"request": "c"}], chains=["toned"], scorer="completes")


def test_only_the_same_design_goes_on_with_a_paused_eval(offline):
    def digest(system="one", **options):
        offline.write("chains/inner.yaml", json.dumps({"steps": [{"name": "a", "system": system}]}))
        return plan(chains=[{"steps": [{"name": "a", "chain": "inner"}]}], **options).plan().digest

    assert digest() == digest(concurrency=9)
    others = [digest("two"), digest(models=["other"]), digest(scorer="contains"), digest(learn=True)]
    assert len({digest(), digest(rows=[{"request": "Why?", "expected": "8"}]), *others}) == 6


def test_variants_are_named_by_what_differs(offline):
    offline.write("chains/fixed.yaml", "steps: [{name: a, model: big}]")
    assert plan(models=["a", "b"]).plan().variants == ["a", "b"]
    assert plan(chains=["agent", "fixed", "fixed"]).plan().variants == ["agent", "fixed", "fixed #3"]
    with pytest.raises(UsageError, match="No step of fixed takes the run's model"):
        plan(chains=["fixed"], models=["a", "b"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chains": ["agnet"]}, "Did you mean 'agent'"),
        ({"models": list("abcdefghi")}, "the limit is 8"),
        ({"concurrency": 0}, "concurrency"),
        ({"chain": "agent"}, "Did you mean 'chains'"),
        ({"scorer": "numbre"}, "Did you mean 'number'"),
        ({"scorer": "none.py:f"}, "none.py does not exist"),
        ({"scorer": lambda answer: True}, "two arguments"),
        ({"rows": [{"request": "Why?"}]}, "Case 1 has nothing under `expected`"),
    ],
)
def test_mistakes_are_found_before_anything_starts(offline, options, message):
    with pytest.raises(UsageError, match=message):
        plan(**options)
