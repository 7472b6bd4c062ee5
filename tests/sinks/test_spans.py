import json
import os
import time

import pytest
from langsmith.schemas import Run
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF
from temporalio.client import Client
from temporalio.contrib.opentelemetry import TracingInterceptor

import hardwon
from hardwon.settings import telemetry
from hardwon.testing import call, error, say
from hardwon.tracing import backends
from support import journal_files
from support.collector import Collector, values
from support.project import until
from support.proxy import Proxy
from support.served import finish, soon

TWO_STEPS = "steps:\n  - {name: work, tools: [lookup]}\n  - {name: report, agent: Reporter}"
LOOKUP = """
    from opentelemetry import trace

    @tool(idempotent=True)
    def lookup(key: str) -> str:
        with trace.get_tracer("shop").start_as_current_span("SELECT"):
            return "private result"
"""
TREE = [
    "invoke_workflow two",
    "  invoke_agent work",
    "    retrieval lessons",
    "    chat gpt-6.2-sol",
    "    execute_tool lookup",
    "      SELECT",
    "    chat gpt-6.2-sol",
    "  invoke_agent Reporter",
    "    retrieval lessons",
    "    chat gpt-6.2-sol",
]
OURS = [line for line in TREE if "SELECT" not in line]
RUN = ("run", "private request", "--chain", "two")


@pytest.fixture
def shop(project, model):
    project.write("chains/two.yaml", TWO_STEPS)
    project.tools(LOOKUP)
    model.script([call("lookup", key="private key"), "private facts", "private answer"])
    return project


def test_a_run_is_one_tree_with_usage_attempts_and_no_content(shop, model, collector):
    model.script([error(503, "overloaded"), call("lookup", key="private key"), say("private").after(0.3), error(401)])
    shop.write(".env", f"OTEL_EXPORTER_OTLP_ENDPOINT={collector.url}\nOTEL_EXPORTER_OTLP_HEADERS=x-team=ours")
    result = shop.json(*RUN, "--meta", "ticket=4711", "--meta", "tags=beta", status=1)
    assert collector.outline() == TREE
    (root,) = collector.roots()
    retried, slow, failed = sorted(
        (s for s in collector.spans if s["langsmith.span.kind"] == "llm"), key=lambda s: s.start_time_unix_nano
    )
    assert (root["hardwon.execution.id"], root["hardwon.usage.total_tokens"]) == (result["id"], 30)
    assert (root["langsmith.metadata.ticket"], root["langsmith.span.tags"]) == ("4711", "hardwon,two,beta")
    assert sum(span["gen_ai.usage.input_tokens"] or 0 for span in collector.spans) == 20
    assert retried["hardwon.attempts"] == 2 and values(retried.events[0].attributes).keys() == {"attempt", "error.type"}
    assert retried.start_time_unix_nano / 1e9 <= model.requests[0].time
    assert slow.start_time_unix_nano / 1e9 <= model.requests[2].time <= slow.end_time_unix_nano / 1e9 - 0.3
    assert [span.status.code for span in (slow, failed, root)] == [1, 2, 2]
    assert (failed["error.type"], failed.events[0].name) == ("BadKey", "exception")
    assert all(headers["x-team"] == "ours" and b"private" not in body for _, headers, body in collector.requests)


def test_spans_survive_a_crash_and_continue_as_new(shop, model, collector):
    shop.configure("[worker]\nhistory_events = 1")
    shop.env |= {
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
        "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "true",
    }
    model.script([call("lookup", key="k"), "facts", say("lost").after(120), "answer"])
    run = shop.spawn(*RUN)
    until(lambda: len(model.requests) == 3)
    (folder,) = shop.journal.iterdir()
    until(lambda: sum(name.endswith(".sent-otlp") for name in journal_files.entries(folder)) == 6)
    until(lambda: "SELECT" in [span.name for span in collector.spans])
    assert not collector.roots()
    run.kill()
    shop.cli("resume")
    assert collector.outline() == TREE
    last = max((s for s in collector.spans if s.name == "chat gpt-6.2-sol"), key=lambda span: span.start_time_unix_nano)
    assert last["hardwon.attempts"] == 2 and values(last.events[0].attributes)["error.type"] == "Interrupted"
    assert json.loads(last["input.value"])["messages"] == model.requests[3].messages
    assert json.loads(last["gen_ai.output.messages"])[0]["parts"] == [{"type": "text", "content": "answer"}]


@pytest.mark.parametrize("trouble", ["cut", "hang"])
async def test_spans_arrive_when_the_collector_is_back(shop, collector, trouble):
    proxy = Proxy(collector.url)
    getattr(proxy, trouble)()
    shop.tools("@tool\ndef lookup(key: str) -> str:\n    return key")
    shop.worker(
        OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=f"http://{proxy.address}/v1/traces",
        OTEL_EXPORTER_OTLP_TIMEOUT="2" if trouble == "cut" else "600",
    )
    async with await hardwon.connect() as client:
        assert (await (await client.start("Ask", chain="two")).result()).answer == "private answer"
    assert not collector.spans
    proxy.restore()
    await soon(lambda: len(collector.spans) >= len(OURS))
    assert collector.outline() == OURS
    proxy.close()


async def test_a_callers_trace_is_linked(project, model, collector):
    model.script(lambda request: "done")
    project.worker(OTEL_EXPORTER_OTLP_ENDPOINT=collector.url)
    tracer = TracerProvider().get_tracer("service")
    plain = await Client.connect(project.stack.temporal().address, interceptors=[TracingInterceptor(tracer)])
    async with await hardwon.connect() as client:
        with tracer.start_as_current_span("POST /ask") as span:
            await client.start("Ask")
            await plain.start_workflow("ChainWorkflow", "Ask", id=project.name, task_queue=project.name)
    await soon(lambda: len(collector.roots()) == 2)
    assert [int.from_bytes(root.links[0].trace_id) for root in collector.roots()] == [
        span.get_span_context().trace_id
    ] * 2


def test_langsmith_gets_content_parents_first_and_only_its_own_key(shop, collector):
    other = Collector()
    shop.env |= {"OTEL_EXPORTER_OTLP_ENDPOINT": other.url, "OTEL_EXPORTER_OTLP_HEADERS": "authorization=other-secret"}
    shop.cli(*RUN, LANGCHAIN_TRACING_V2="true", LANGSMITH_API_KEY="lsv2_0123456789", LANGSMITH_ENDPOINT=collector.url)
    other.close()
    assert (
        collector.outline()
        == OURS
        == ["  " * span["langsmith.span.dotted_order"].count(".") + span.name for span in collector.spans]
    )
    ((path, headers, _),) = collector.requests
    assert (path, headers["x-api-key"], headers["Langsmith-Project"]) == (
        "/otel/v1/traces",
        "lsv2_0123456789",
        shop.name,
    )
    assert "authorization" not in headers
    assert json.loads(collector.spans[0]["output.value"]) == {"answer": "private answer"}
    assert other.outline() == TREE
    assert all("x-api-key" not in headers and b"private" not in body for _, headers, body in other.requests)


def test_a_run_of_several_days_is_moved_into_the_day_that_langsmith_takes(shop, model, collector):
    shop.env |= {
        "LANGSMITH_TRACING": "true",
        "LANGSMITH_API_KEY": "lsv2_0123456789",
        "LANGSMITH_ENDPOINT": collector.url,
    }
    model.script([call("lookup", key="k"), "facts", say("lost").after(120), "answer"])
    run = shop.spawn(*RUN)
    until(lambda: len(model.requests) == 3)
    run.kill()
    (folder,) = shop.journal.iterdir()
    stored = journal_files.entries(folder)
    for name, entry in {name: json.loads(data) for name, data in stored.items()}.items():
        earlier = {key: entry[key] - 3 * 86400 for key in ("time", "ended") if key in entry}
        stored[name] = json.dumps(entry | earlier).encode()
    journal_files.write_as_files(folder, stored)
    shop.cli("resume")
    assert sorted(collector.outline()) == sorted(OURS)
    assert all(time.time() - span.start_time_unix_nano / 1e9 < 86400 for span in collector.spans)
    assert collector.spans[0]["langsmith.metadata.true_start_time"] < time.strftime(
        "%Y-%m-%d", time.gmtime(time.time() - 86400)
    )


def test_a_key_or_an_endpoint_alone_sends_nothing(shop, model, collector):
    model.script(lambda request: "done")
    shop.cli(*RUN, LANGSMITH_API_KEY="lsv2_0123456789", LANGSMITH_ENDPOINT=collector.url)
    for off in ({"OTEL_SDK_DISABLED": "true"}, {"OTEL_TRACES_SAMPLER": "always_off"}):
        shop.cli(*RUN, OTEL_EXPORTER_OTLP_ENDPOINT=collector.url, **off)
    assert not collector.requests
    assert "LANGSMITH_API_KEY" in shop.cli(*RUN, status=2, LANGSMITH_TRACING="true").stderr


def test_runtree_is_langsmiths_own_schema(shop, model):
    printed = shop.cli("show", shop.json(*RUN)["id"], "--format", "runtree").stdout
    runs = [Run(**fields) for fields in json.loads(printed)]
    assert all(fields.keys() <= Run.model_fields.keys() for fields in json.loads(printed))
    assert [
        "  " * run.dotted_order.count(".") + run.name for run in sorted(runs, key=lambda run: run.dotted_order)
    ] == OURS
    assert [run.run_type for run in runs[:6]] == ["chain", "chain", "retriever", "llm", "tool", "llm"]
    orders = {run.id: run.dotted_order for run in runs}
    for run in runs:
        own = f"{run.start_time:%Y%m%dT%H%M%S%fZ}{run.id}"
        assert run.dotted_order == (f"{orders[run.parent_run_id]}.{own}" if run.parent_run_id else own)
        assert run.trace_id == runs[0].id and run.status == "success"
    assert (runs[3].inputs["messages"], runs[3].total_tokens) == (model.requests[0].messages, 15)
    assert (runs[4].inputs, runs[4].outputs) == ({"key": "private key"}, {"output": "private result"})


async def test_errors_that_quote_content_and_an_expected_value_are_left_out_with_it(project, model, collector):
    typed = {"steps": [{"name": "a", "output_schema": {"type": "integer"}}]}
    model.script(lambda request: '"private"')
    project.worker(OTEL_EXPORTER_OTLP_ENDPOINT=collector.url)
    async with await hardwon.connect() as client:
        result = await finish(client, chain=typed, metadata={"eval": "e", "expected": "private"})
    assert "private" in result.error.message
    (root,) = await soon(collector.roots)
    assert root["error.type"] == "InvalidOutput" and all(b"private" not in body for *_, body in collector.requests)


def test_the_traces_path_is_refused_where_it_would_be_doubled():
    whole = "http://127.0.0.1:1/v1/traces"
    assert telemetry.otlp({"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": whole}, "TRACES").endpoint == whole
    with pytest.raises(hardwon.UsageError, match="Leave that off"):
        telemetry.otlp({"OTEL_EXPORTER_OTLP_ENDPOINT": whole}, "TRACES")


def test_a_redirect_is_no_delivery_and_sampling_ignores_the_current_span(collector, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    monkeypatch.setattr(trace, "set_tracer_provider", lambda provider: None)
    backend = backends.otlp_backend(telemetry.otlp(os.environ, "TRACES"))
    with TracerProvider(ALWAYS_OFF).get_tracer("caller").start_as_current_span("unsampled"):
        assert backend.sampled("exec-1-abcdef")
    assert backend.deliver([]) is None
    collector.status = 308
    assert "check the collector" in backend.deliver([])
