import json

from prometheus_client.parser import text_string_to_metric_families

import hardwon
from hardwon.testing import call, error
from hardwon.tracing.span import trace_id
from support.jaeger import get
from support.programs import free_ports
from support.served import finish, soon


async def test_a_worker_reports_metrics_and_logs_json_with_the_runs_ids(project, model, collector, neo4j_link):
    project.tools("""
        import logging

        @tool
        def noisy() -> str:
            logging.getLogger("shop").warning("Key %s\\nline", os.environ["OPENAI_API_KEY"])
            return "ok"
    """)
    (port,) = free_ports(1)
    worker = project.worker(
        OPENAI_API_KEY="key-0123456789",
        HARDWON_LOG_FORMAT="json",
        OTEL_METRICS_EXPORTER="prometheus,otlp",
        OTEL_EXPORTER_PROMETHEUS_PORT=str(port),
        OTEL_EXPORTER_OTLP_METRICS_ENDPOINT=f"{collector.url}/v1/metrics",
    )

    def reading(name, **labels):
        families = text_string_to_metric_families(get(f"http://127.0.0.1:{port}/metrics").text)
        samples = [sample for family in families for sample in family.samples if sample.name == f"hardwon_{name}"]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    neo4j_link.cut()
    model.script([error(503), call("noisy"), "done", error(429, headers={"retry-after": "86400"})])
    async with await hardwon.connect() as client:
        result, _ = await finish(client), await finish(client)
    assert [reading("runs_started_total"), reading("runs_ended_total", status="completed")] == [2, 1]
    assert [reading("turns_total", status="completed"), reading("tokens_total", type="input")] == [2, 20]
    assert [reading("retries_total"), reading("breaker_open", model="gpt-6.2-sol")] == [2, 1]
    assert [reading(f"{kind}_duration_seconds_count") for kind in ("run", "model", "tool")] == [2, 3, 1]
    await soon(lambda: reading("record_backlog", sink="graph") == 2)
    neo4j_link.restore()
    await soon(lambda: reading("record_backlog") == 0)

    worker.popen.terminate()
    assert worker.wait() == 0
    assert {"hardwon.tokens", "hardwon.record.backlog"} <= collector.metrics and not collector.spans
    lines = [json.loads(line) for line in worker.stderr.splitlines()]
    (line,) = [line for line in lines if line["logger"] == "shop"]
    assert (line["message"], line["execution_id"]) == ("Key [redacted]\nline", result.id)
    assert int(line["trace_id"], 16) == trace_id(result.id)
