"""Templates, schemas and chain files whose cost is out of proportion. No test here needs a server."""

import asyncio
import json
import math
import os
import re
import subprocess
import sys
import threading
import time

import psutil
import pytest
from pydantic import BaseModel, field_validator

from hardwon import UsageError, limits
from hardwon.activities import snapshot
from hardwon.chains import files, jinja_sandbox, templates
from hardwon.core.inputs import RunInput
from hardwon.isolation import pool
from hardwon.schemas import json_schema
from hardwon.settings.loading import load_settings

LOOP = "{% for i in range(100000) %}{% for j in range(100000) %}{% endfor %}{% endfor %}"
WORDS = r"^([A-Za-z]+ ?)*$"
TITLE = "Quarterly report for the northern region and its subsidiaries, final!"


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(limits, "CPU_SECONDS", 1)


def helpers(parent=None):
    children = psutil.Process(parent).children()
    return [child for child in children if is_alive(child) and "helper_process" in " ".join(child.cmdline())]


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def until(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def inline(*steps):
    return files.find({"steps": list(steps)}, files.BUILT_IN).checked(None)


@pytest.mark.parametrize(
    "source",
    [
        LOOP,
        "{% set n = namespace(s='x' * 10**7) %}{% for i in range(40) %}{% set n.s = n.s ~ n.s %}{% endfor %}",
        "{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(60) }}",
        "{{ 'x' | center(3000000000) }}",
        "{{ 'a\nb' | indent(3000000000) }}",
        "{{ '%3000000000s' % 'x' }}",
        "{{ '{:3000000000}'.format(1) }}",
        "{{ ('x' * 100000).replace('x', 'y' * 100000) }}",
        "{{ range(100000) | join('x' * 100000) }}",
        "{{ [1] | batch(3000000000, 0) | list }}",
        "{{ [1] | slice(3000000000) | max }}",
        "{{ 9 ** (9 ** 9) }}",
        "{{ 1 | round(1000000000, 'ceil') }}",
    ],
)
def test_a_template_costs_nothing_to_check_and_is_stopped_at_a_limit(impatient, source):
    assert inline({"name": "a", "prompt": source}).steps[0].prompt == source
    with pytest.raises(UsageError, match=r"over the limit of .* (CPU time|memory)"):
        templates.render(source, {})
    assert templates.render("{{ request | upper }}", {"request": "ok"}) == "OK"


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ("{% autoescape 'x' | center(3000000000) %}{% endautoescape %}", "only true or false"),
        ("{{ request }}" * 2000, "over the limit of 20,000"),
        ("{% for a in [1] %}" * 30 + "{% endfor %}" * 30, "the template is broken"),
        ("{{ " + "(" * 3000 + "1" + ")" * 3000 + " }}", "the template is broken"),
        ("{{ " + "9" * 5000 + " }}", "the template is broken"),
    ],
    ids=["autoescape", "long", "blocks", "brackets", "digits"],
)
def test_a_template_that_is_costly_to_compile_is_refused(prompt, message):
    with pytest.raises(UsageError, match=message):
        inline({"name": "a", "prompt": prompt})


def test_checking_evaluates_no_constant(monkeypatch):
    calls = []
    monkeypatch.setitem(jinja_sandbox._ENVIRONMENT.filters, "spy", calls.append)
    inline({"name": "a", "prompt": "{{ 1 | spy }}{% if 2 | spy %}{{ [3 | spy] }}{% endif %}", "when": "4 | spy"})
    assert calls == []


def test_long_text_and_a_long_list_are_not_code():
    (step,) = inline({"name": "a", "prompt": "word " * 50_000 + "{{ item }}", "for_each": list(range(50_000))}).steps
    assert templates.items(step.for_each, {}) == list(range(50_000))


def test_the_values_of_a_structure_share_one_limit_on_size():
    with pytest.raises(UsageError, match="over the limit of 64,000,000"):
        templates.fill(["{{ request }}"] * 100, {"request": "x" * 10_000_000})


def test_plain_substitution_needs_no_helper(monkeypatch):
    monkeypatch.delattr(pool, "call")
    variables = {"request": "Hi", "item": {"id": 7}, "inputs": {"names": {7: "Ada"}}}
    assert templates.render("{{ request }} {{ inputs.names[item.id] }}", variables) == "Hi Ada"
    assert templates.fill({"id": "{{ item.id }}"}, variables) == {"id": 7}


def test_the_items_of_a_fan_out_do_not_each_copy_a_large_value():
    copies = []

    class Rows(list):
        def __reduce__(self):
            copies.append(self)
            return list, (list(self),)

    for rows in (Rows(range(10_000)), Rows(range(1, 10_001))):
        for index in range(20):
            variables = {"steps": {"a": {"status": "completed", "output": rows}}, "index": index}
            assert templates.render("{{ steps.a.output[index] + 1 }}", variables) == str(rows[index] + 1)
    assert len(copies) == 2


def test_a_filter_that_breaks_spoils_no_shared_value():
    variables = {"inputs": {"rows": list(range(10_000))}}
    with pytest.raises(UsageError):
        templates.render("{{ inputs.rows | indent }}", variables)  # Jinja appends to its argument before it fails
    assert templates.render("{{ inputs.rows | length }}", variables) == "10000"


def test_text_and_numbers_go_into_a_template_unchanged():
    client = {"town": "大阪", "firm": "Müller & O'Neil <x>"}
    assert templates.render("{{ c | tojson }}", {"c": client}) == json.dumps(client, ensure_ascii=False)
    assert templates.render("{{ [1] | tojson(indent=1) }}", {}) == "[\n 1\n]"
    stats = {"stats": {"mean": math.nan, "top": math.inf}}
    assert templates.render("{{ stats }}", stats) == '{"mean": NaN, "top": Infinity}'
    assert math.isnan(templates.fill("{{ stats }}", stats)["mean"])


async def test_slow_work_delays_no_quick_work_and_stops_when_cancelled():
    slow = [asyncio.create_task(pool.run_in_thread(lambda: templates.render(LOOP, {}), f"run {n}")) for n in range(8)]
    await asyncio.sleep(0.5)
    assert await pool.run_in_thread(lambda: templates.render("{{ 1 + 1 }}", {}), "other") == "2"
    assert not any(task.done() for task in slow)
    before = helpers()
    for task in slow:
        task.cancel()
    await asyncio.wait(slow)
    until(lambda: not all(map(is_alive, before)))


def test_a_helper_that_was_killed_is_replaced():
    templates.render("{{ 1 + 1 }}", {})
    for helper in helpers():
        helper.kill()
    assert templates.render("{{ 2 + 2 }}", {}) == "4"


def test_a_busy_helper_does_not_outlive_its_worker():
    program = (
        "from hardwon import limits; from hardwon.schemas import json_schema; limits.CPU_SECONDS = 600;"
        f"json_schema.validation_errors({{'pattern': {WORDS!r}}}, {TITLE!r})"
    )
    with subprocess.Popen([sys.executable, "-c", program]) as worker:
        try:
            (helper,) = until(lambda: helpers(worker.pid))
            until(lambda: helper.cpu_times().user > 1)
        finally:
            worker.kill()
    try:
        until(lambda: not is_alive(helper))
    finally:
        if is_alive(helper):
            helper.kill()


DOUBLING = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)} | {"d40": {}}


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"type": "string", "pattern": WORDS}, TITLE),
        ({"type": "object", "patternProperties": {WORDS: {}}, "additionalProperties": False}, {TITLE: 1}),
        ({"type": "object", "unevaluatedProperties": False, "patternProperties": {WORDS: {}}}, {TITLE: 1}),
        ({"$ref": "#/$defs/d0", "$defs": DOUBLING}, 1),
    ],
)
def test_a_value_that_takes_too_long_to_check_does_not_fit(impatient, schema, value):
    assert list(json_schema.defects(schema)) == []
    (misfit,) = json_schema.validation_errors(schema, value)
    assert "CPU time" in misfit


def test_sound_schemas_work_at_size():
    password = {"type": "string", "pattern": r"^(?=.*\d)(?!.*\s).{4,}$"}
    assert (
        json_schema.validation_errors(password, "abc1") == []
        and "does not match" in json_schema.validation_errors(password, "abcd")[0]
    )
    unique, rows = {"type": "array", "uniqueItems": True}, [{"id": n} for n in range(20_000)]
    assert json_schema.validation_errors(unique, [*rows, 1, True, [0], [False], "1"]) == []
    assert "non-unique" in json_schema.validation_errors(unique, [*rows, {"id": 5.0}])[0]


def test_a_ref_loop_is_a_defect_and_a_recursive_schema_is_not():
    for loop in ({"$ref": "#"}, {"anyOf": [{"type": "null"}, {"allOf": [{"$ref": "#"}]}]}):
        assert "leads back to itself" in next(json_schema.defects(loop))
        assert "could not be checked" in json_schema.validation_errors(loop, 1)[0]
    assert list(json_schema.defects({"type": "array", "items": {"$ref": "#"}})) == []


def validated_by(check):
    class Titled(BaseModel):
        title: str
        checked = field_validator("title")(lambda title: check(title))

    return json_schema.of_model(Titled)


def test_a_validator_that_hangs_or_breaks_gives_a_misfit(impatient, monkeypatch):
    monkeypatch.setattr(limits, "VALIDATOR_SECONDS", 0.5)
    never, value = threading.Event(), {"title": TITLE}
    assert "CPU time" in json_schema.validation_errors(validated_by(lambda title: re.match(WORDS, title)), value)[0]
    assert "memory" in json_schema.validation_errors(validated_by(lambda title: title * 10**8), value)[0]
    assert "limit of 0.5 s" in json_schema.validation_errors(validated_by(lambda title: never.wait()), value)[0]
    assert "raised KeyError" in json_schema.validation_errors(validated_by(lambda title: {}[title]), value)[0]
    never.set()


def test_a_validator_has_its_effects_once(tmp_path):
    with (tmp_path / "open").open("ab") as opened:

        def append(title):
            with (tmp_path / "new").open("a") as file:
                file.write(title)

        for effect in (append, lambda title: os.write(opened.fileno(), title.encode())):
            assert json_schema.validation_errors(validated_by(effect), {"title": "x"}) == []
    assert (tmp_path / "open").read_text() == (tmp_path / "new").read_text() == "x"


LISTS = ", ".join(["&a0 [x, x]", *(f"&a{n} [*a{n - 1}, *a{n - 1}]" for n in range(1, 19))])
MERGES = ", ".join(["&m0 {a: 1}", *(f"&m{n} {{<<: [*m{n - 1}, *m{n - 1}]}}" for n in range(1, 19))])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"? [{LISTS}]\n: 1", "aliases expand too far"),
        (f"inputs: {{a: [{MERGES}]}}", "aliases expand too far"),
        ("inputs: {a: &s " + "y" * 50_000 + ", b: [" + "*s," * 100 + "]}", "4,000,000 characters"),
        ("inputs: &loop {a: *loop}", "100 levels"),
        ("inputs: {a: " + "[" * 150 + "]" * 150 + "}", "100 levels"),
        ("inputs: {a: " + "[" * 1000 + "]" * 1000 + "}", "100 levels"),
        ("name: !!int 1:1:1", "does not fit its !!tag"),
        ("name: !!bool maybe", "does not fit its !!tag"),
    ],
    ids=["key", "merge", "string", "loop", "deep", "deeper", "base 60", "bool"],
)
def test_a_chain_file_past_a_limit_is_refused(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(f"steps: [{{name: a}}]\n{text}")
    with pytest.raises(UsageError, match=message):
        files.read(tmp_path / "c.yaml")


def test_an_inline_chain_past_a_limit_is_refused(offline):
    def calling(*chains):
        return {"steps": [{"name": f"s{n}", "chain": chain} for n, chain in enumerate(chains)]}

    deep = {"steps": [{"name": "a"}]}
    for _ in range(40):
        deep = calling(deep)
    wide = calling(*({"steps": [{"name": f"{n}-{m}"} for m in range(200)]} for n in range(11)))
    long = {"steps": [{"name": "a", "prompt": "x" * 4_000_001}]}
    for chain, message in ((deep, "100 levels"), (wide, "2,000 steps"), (long, "4,000,000 characters")):
        with pytest.raises(UsageError, match=message):
            snapshot.of_input(RunInput(request="Hi", chain=chain), load_settings(), {})
