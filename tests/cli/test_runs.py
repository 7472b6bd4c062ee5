import json
import subprocess

from hardwon.testing import call, error


def test_run_prints_progress_to_stderr_and_show_gives_the_exact_messages(project, model):
    project.tools("""
        print("loading")

        @tool
        def chatty() -> str:
            print("working")
            return "ok"
    """)
    model.script([call("calculator", expression="17*23"), call("chatty"), "391"])
    done = project.cli("run", "-", "--id", project.name, input="\ufeffWhat is 17*23?\n")
    assert done.stdout == "391\n"
    assert model.requests[0].last == "What is 17*23?"
    for line in ("step agent", 'calculator {"expression": "17*23"} → 391', "10 + 5 tokens", "completed, 45 tokens"):
        assert line in done.stderr
    tree = project.cli("show", project.name).stdout.splitlines()
    assert "chain agent  completed" in tree[0] and tree[-1] == "Answer: 391"
    assert tree[4].startswith('   ├─ 2 calculator {"expression": "17*23"} → 391')
    assert project.json("show", project.name, "--call", "5")["messages"] == model.requests[2].messages
    assert "has 5 calls" in project.cli("show", project.name, "--call", "6", status=2).stderr
    assert project.cli("run", "What is 17*23?", "--id", project.name).stdout == "391\n"
    assert "different request" in project.cli("run", "Other", "--id", project.name, status=2).stderr
    assert len(model.requests) == 3


def test_list_filters(project, model):
    model.script(["one", error(401)])
    good = project.json("run", "First", "--scope", "acme", "--meta", "ticket=4711", "--meta", "team=a=b")["id"]
    failed = project.cli("run", "Second", "--json", status=1)
    bad = json.loads(failed.stdout)["id"]
    assert f"hardwon resume {bad}" in failed.stderr
    expected = {
        ("--since", "1h"): [bad, good],
        ("--since", "2999-01-01"): [],
        ("--status", "failed"): [bad],
        ("--scope", "acme", "--meta", "ticket=4711", "--meta", "team=a=b"): [good],
        ("--meta", "ticket=1"): [],
    }
    for options, ids in expected.items():
        assert [run["id"] for run in project.json("list", *options)] == ids, options
    assert "Did you mean 'failed'" in project.cli("list", "--status", "faild", status=2).stderr
    assert "hardwon list" in project.cli("show", "nothing", status=1).stderr


def test_a_detached_run_goes_to_the_worker_and_a_foreground_run_does_not(project, model):
    model.script(lambda request: request.headers["authorization"][-1])
    project.write("greet.yaml", "steps:\n  - name: a\n    prompt: Greet {{ inputs.name }}")
    started = project.json("run", "Hi", "--detach", "--chain", "greet.yaml", "--input", "name=Ada", OPENAI_API_KEY="d")
    assert project.cli("run", "Hi", OPENAI_API_KEY="f").stdout == "f\n"
    project.worker(OPENAI_API_KEY="w")
    assert project.json("resume", started["id"])["answer"] == "w"
    assert [request.last for request in model.requests] == ["Hi", "Greet Ada"]


def test_status_and_env_describe_the_local_stack(project, model):
    temporal, neo4j = project.stack.temporal(), project.stack.neo4j()
    status = project.json("status")
    wanted = {
        "running": True,
        "address": temporal.address,
        "namespace": "default",
        "pid": temporal.pid,
        "cli": temporal.cli,
    }
    assert wanted.items() <= status["temporal"].items()
    assert {"running": True, "uri": neo4j.uri, "pid": neo4j.pid}.items() <= status["neo4j"].items()
    assert neo4j.password not in json.dumps(status)
    script = project.cli("env").stdout + 'temporal operator cluster health && echo "$NEO4J_URI $NEO4J_PASSWORD"'
    shell = subprocess.run(["sh", "-c", script], capture_output=True, text=True)
    assert shell.stdout.split() == ["SERVING", neo4j.uri, neo4j.password]
    assert {"TEMPORAL_ADDRESS": temporal.address, "NEO4J_URI": neo4j.uri}.items() <= project.json("env").items()
    assert "TEMPORAL_ADDRESS" in project.cli("run", "Hi", status=1, TEMPORAL_ADDRESS=model.url[7:-3]).stderr


def test_a_run_that_waits_for_a_worker_or_that_one_refuses_says_so(project):
    project.write("chains/new.yaml", "steps: [{name: a, tools: [ping]}]")
    project.cli("run", "Hello", "--chain", "new", "--detach", "--id", project.name)
    assert "Is `hardwon worker` running" in project.cli("show", project.name, status=1).stderr
    worker = project.worker()
    for command in ("resume", "show"):
        said = project.cli(command, project.name, status=1).stderr
        assert "unknown tool 'ping'" in said and "restart it" in said
    assert "unknown tool 'ping'" in worker.stderr
