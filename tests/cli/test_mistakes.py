import subprocess
import sys

import pytest
import typer

from hardwon.chains import files
from hardwon.chains.lint import Known
from hardwon.cli.main import app
from hardwon.errors import UsageError
from hardwon.settings.loading import load_settings
from hardwon.tools.builtin import calculator

TOOLS = Known({"calculator": calculator.spec}, [])


def test_with_no_model_run_names_three_ways_and_starts_nothing(offline):
    message = offline.cli("run", "Hello", status=2, OPENAI_BASE_URL=None).stderr
    assert all(way in message for way in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "--model local"))
    assert not offline.stack.home.exists()


def test_help_imports_no_heavy_library():
    traced = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "hardwon", "--help"], capture_output=True, text=True
    )
    imported = {line.split("|")[-1].strip() for line in traced.stderr.splitlines()}
    assert "typer" in imported and "resume" in traced.stdout
    assert not imported & {"temporalio", "openai", "neo4j", "pydantic", "jinja2", "opentelemetry"}


def test_every_command_that_has_a_result_takes_json(offline):
    commands = typer.main.get_command(app).commands
    without = [name for name, command in commands.items() if not any("--json" in each.opts for each in command.params)]
    assert without == ["worker"]
    assert offline.json("down") == {"stopped": []}


def test_an_empty_list_suggests_a_first_run_only_if_nothing_is_filtered_out(offline):
    assert "hardwon run" in offline.cli("list").stderr
    assert offline.cli("list", "--status", "waiting").stderr == "No run matches.\n"


def test_init_writes_a_project_that_checks_and_overwrites_nothing(offline):
    printed, written = offline.cli("init", "a/shop").stdout.split(), offline.json("init", "b/shop")
    assert printed == [name.replace("b/", "a/", 1) for name in written["files"]]
    assert len(printed) == 4 and all((offline.folder / name).is_file() for name in printed)
    names = {load_settings(offline.folder / name).project for name in ("a/shop", "b/shop")}
    assert len(names) == 2 and written["project"] in names and all(name.startswith("shop-") for name in names)
    assert "nothing was written" in offline.cli("init", "a/shop", status=2).stderr
    offline.folder /= "a/shop/chains"
    checked = offline.json("check")
    assert set(checked["chains"]) == {"agent", "deliver", "plan", "support"} and "order_status" in checked["tools"]


def test_check_and_run_report_a_bad_chain_or_tool_before_starting_anything(offline):
    offline.write("chains/bad.yaml", "steps:\n  - name: a\n    tools:\n      - calculater\n")
    wanted = "chains/bad.yaml:4: unknown tool 'calculater'. Did you mean 'calculator'?\n"
    assert offline.cli("check", status=2).stderr == offline.cli("run", "x", "--chain", "bad", status=2).stderr == wanted
    offline.write("tools.py", "import hardwon\nundefined\n")
    offline.configure()
    assert offline.cli("check", status=2).stderr.startswith("tools.py:2: the tools could not be loaded. NameError")
    assert not offline.stack.home.exists()


@pytest.mark.parametrize(
    ("text", "line", "advice"),
    [
        ("steps:\n  - name: a\n    promt: x", 3, "Did you mean 'prompt'?"),
        ("```yaml\nsteps: [{name: a}]\n```", 1, "Markdown fence"),
        ("name:\xa0x\nsteps: [{name: a}]", 1, "no-break space"),
        ("name: x\nstep:\n  - name: a", 2, "Did you mean 'steps'?"),
        ("steps:\n  - name: a\n  - role: b", 3, "steps[1].name is missing"),
        ("steps:\n  - name: a\n  - name: a", 3, "two steps are named 'a'"),
        ("steps:\n  - name: a\n    role: x\n    role: y", 4, "'role' is given twice"),
        ("steps:\n  - name: a\n    max_turns: many", 3, "valid integer"),
        ("steps:\n  - name: a\n    prompt: {{ request }}", 3, "put quotes around"),
        ("steps:\n  - name: a\n    prompt: '{{ reqest }}'", 3, "Did you mean 'request'?"),
        ("steps:\n  - name: a\n    prompt: '{{ request'", 3, "template is broken"),
        ("steps:\n  - name: facts\n  - name: b\n    prompt: '{{ steps.fact.output }}'", 4, "Did you mean 'facts'?"),
        (
            "steps:\n  - name: a\n  - name: b\n    prompt: '{{ steps.a.result }}'",
            4,
            "Did you mean 'output', or 'output.result'?",
        ),
        ("steps:\n  - name: a\n    tools: [search]", 3, 'search = "wikipedia"'),
        ("steps:\n  - name: a\n  - name: b\n    prompt: '{{ steps.a }}'", 4, "Add .output"),
        ("steps:\n  - name: a-z\n  - name: b\n    prompt: '{{ steps.a-z.output }}'", 4, 'steps["a-z"]'),
        ("steps:\n\t- name: a", 2, "Indent with spaces"),
        ("", 1, "not empty"),
    ],
)
def test_a_mistake_in_a_chain_has_its_line_and_its_cure(offline, text, line, advice):
    with pytest.raises(UsageError) as caught:
        files.read(offline.write("c.yaml", text)).checked(TOOLS)
    assert any(said.startswith(f"c.yaml:{line}: ") and advice in said for said in str(caught.value).splitlines())


def test_a_chain_reads_the_same_however_it_was_saved(offline):
    text = "steps:\n  - name: no\n    role: 1.10\n    max_turns: 010\n    system: |\n      Café\n      crème\n"
    for data in (text.encode(), text.replace("\n", "\r\n").encode("utf-8-sig"), text.encode("utf-16")):
        (offline.folder / "c.yaml").write_bytes(data)
        (step,) = files.read(offline.folder / "c.yaml").chain.steps
        assert (step.name, step.role, step.max_turns, step.system) == ("no", "1.10", 10, "Café\ncrème\n")


def test_aliases_that_expand_without_end_are_refused(offline):
    levels = "".join(f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 9)}]\n" for n in range(1, 12))
    with pytest.raises(UsageError, match="aliases expand too far"):
        files.read(offline.write("c.yaml", f"l0: &l0 x\n{levels}"))


@pytest.mark.parametrize(
    ("text", "line", "advice"),
    [
        ('modle = "x"', 2, "Did you mean 'model'?"),
        ('tools = [\n"a.py",\n]\n[models.fast]\n\nbaseurl = "x"', 7, "Did you mean 'base_url'?"),
        ('[models.fast]\nprotocol = "txt"', 3, "Did you mean 'text'?"),
        ('[models.fast]\nbase_url = "localhost:8000"', 3, "not a URL"),
        ('[models.fast]\napi_key_env = "sk-123"', 3, "not the key itself"),
        ("[retention]\nexecutions = 30", 3, '"30d"'),
        ('[retention]\nfailures = "3M"', 3, "not a duration"),
        ('[retention]\nschedule = "daily"', 3, "five fields"),
        ('[retention]\nschedule = "every day at 3 am"', 3, "five fields"),
        ('[retention]\nschedule = "99 99 * * *"', 3, "five fields"),
        ('[models.fast]\napi_key_env = "gsk_abcDEF0123456789"', 3, "not the key itself"),
        ('model =\xa0"gpt-4o"', 2, "no-break space"),
        ("model = gpt-4o", 2, "straight quotes"),
    ],
)
def test_a_mistake_in_the_settings_has_its_line_and_its_cure(offline, text, line, advice):
    offline.configure(text)
    with pytest.raises(UsageError) as caught:
        load_settings()
    assert str(caught.value).startswith(f"hardwon.toml:{line}: ") and advice in str(caught.value)


def test_flags_win_over_the_environment_over_dotenv_over_the_file(offline, monkeypatch):
    offline.configure('model = "file"')
    assert load_settings().model == "file"
    (offline.folder / ".env").write_bytes(
        b"\xef\xbb\xbfexport HARDWON_MODEL='dotenv' # ours\r\nanother program's line\r\n"
    )
    assert load_settings().model == "dotenv"
    monkeypatch.setenv("HARDWON_MODEL", "environment")
    assert (load_settings().model, load_settings(model="flag").model) == ("environment", "flag")
    offline.write(".env", "A=1\n\nOPENAI_API_KEY: sk-secret\n")
    with pytest.raises(UsageError, match=r"\.env:3: this line cannot be read. Write it as OPENAI_API_KEY=value\.$"):
        load_settings()


def test_dotenv_references_follow_the_environment_and_are_never_silently_empty(offline, monkeypatch):
    monkeypatch.setenv("PORT", "2")
    offline.write(".env", "PORT=1\nNEO4J_URI=bolt://127.0.0.1:${PORT}\nOTHER=${UNSET}")
    assert load_settings().env["NEO4J_URI"] == "bolt://127.0.0.1:2"
    offline.write(".env", "NEO4J_PASSWORD=ab${cd}ef")
    with pytest.raises(UsageError, match="NEO4J_PASSWORD refers"):
        load_settings()


def test_a_slip_in_a_models_nickname_is_caught_and_its_password_is_not_shown(offline):
    offline.configure('[models.fast]\nname = "llama"\nbase_url = "http://bob:S3cret@127.0.0.1:1/v1"')
    assert "Did you mean 'fast'?" in offline.cli("run", "Hi", "--model", "fsat", status=2).stderr
    assert offline.json("check", "plan")["settings"]["models"]["fast"]["base_url"] == "http://127.0.0.1:1/v1"


def test_a_mistake_outside_any_project_says_where_it_was_made(offline):
    assert "no hardwon.toml" not in offline.cli("run", "Hello", "--chain", "support", status=2).stderr
    (offline.folder / "hardwon.toml").unlink()
    assert "no hardwon.toml in this folder" in offline.cli("run", "Hello", "--chain", "support", status=2).stderr
