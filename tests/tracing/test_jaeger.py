import pytest

from hardwon.testing import call
from hardwon.tracing.span import trace_id
from support.jaeger import get, jaeger
from support.project import until


@pytest.mark.parametrize(("port", "protocol"), [("url", "http/protobuf"), ("grpc_url", "grpc")])
def test_jaeger_shows_a_two_step_chain_as_one_tree(project, model, collector, port, protocol):
    model.script([call("past_runs", query="login"), "the spec", "the tasks"])
    with jaeger(collector) as ui:
        export = {"OTEL_EXPORTER_OTLP_ENDPOINT": getattr(collector, port), "OTEL_EXPORTER_OTLP_PROTOCOL": protocol}
        result = project.json("run", "Add a login page", "--chain", "plan", **export)

        def traces():
            found = get(f"{ui}/api/traces?service=hardwon").json()["data"]
            return found if found and len(found[0]["spans"]) >= 9 else None

        (trace,) = until(traces)
    assert int(trace["traceID"], 16) == trace_id(result["id"])
    names = {span["spanID"]: span["operationName"] for span in trace["spans"]}
    edges = [([names[ref["spanID"]] for ref in span["references"]], span["operationName"]) for span in trace["spans"]]
    ecko, pm = "invoke_agent Ecko Agent", "invoke_agent PM Agent"
    assert sorted(edges) == [
        ([], "invoke_workflow plan"),
        *(
            ([ecko], name)
            for name in ("chat gpt-6.2-sol", "chat gpt-6.2-sol", "execute_tool past_runs", "retrieval lessons")
        ),
        *(([pm], name) for name in ("chat gpt-6.2-sol", "retrieval lessons")),
        *((["invoke_workflow plan"], name) for name in (ecko, pm)),
    ]
