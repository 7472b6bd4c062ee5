import pytest

from hardwon import Step, UsageError
from hardwon.chains import files
from hardwon.chains.lint import Known
from hardwon.tools.builtin import calculator


def read(tmp_path, text):
    (tmp_path / "c.yaml").write_text(text)
    return files.read(tmp_path / "c.yaml").checked(Known({"calculator": calculator.spec}, ["agent"]))


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("{name: a, needs: [c]}, {name: b}, {name: c}", "in a cycle: a → c → b → a"),
        ("{name: a, needs: a}", "in a cycle: a → a"),
        ("{name: first}, {name: b, needs: [frist]}", "no step is named 'frist'. Did you mean 'first'?"),
        ("{name: a}, {name: b, needs: [], prompt: '{{ steps.a.output }}'}", "reads only those that it waits for"),
        ("{name: a}, {name: b, when: steps.a.ok}", "Did you mean 'output', or 'output.ok'?"),
        ("{name: a, prompt: '{{ item }}'}", "unknown variable 'item'"),
        ("{name: a, when: 'x ='}", "the template is broken"),
        ("{name: a, for_each: [1], concurrency: 2, prompt: '{{ earlier }}'}", "one item at a time"),
        ("{name: a, concurrency: 2}", "`concurrency` goes with `for_each`"),
        ("{name: a, chain: agent, id: x}", "`id` goes with `detach`"),
        ("{name: a, tool: calculator, prompt: x}", "To give an agent a tool, write `tools`"),
        ("{name: a, tool: calculator}", "calculator needs 'expression'"),
        ("{name: a, tool: calculator, args: {expresion: 1}}", "Did you mean 'expression'?"),
        ("{name: a, chain: agnet}", "unknown chain 'agnet'. Did you mean 'agent'?"),
        ("{name: a, check: {max_rounds: 2}}", "names no reviewer"),
        ("{name: a, check: {promt: x}}", "Did you mean 'prompt'?"),
        ("{name: a, output_schema: {type: objekt}}", "not a JSON Schema: $.type"),
        ("{name: a, output_schema: {total: integer}}", "would take any value"),
        ("{name: a, output_schema: {$ref: 'http://127.0.0.1:1/x'}}", "Only one within the schema"),
        ("{name: a, wait: paid, prompt: x}", "`prompt` has no meaning beside `wait`"),
        ("{name: a, sleep: 1h, timeout: 1h}", "`timeout` has no meaning beside `sleep`"),
        ("{name: a, timeout: 1h}", "`timeout` goes with `wait` or `ask`"),
        ("{name: a, on_error: collect}", "write `on_error: continue`"),
        ("{name: a, ask: '{{ item }}?'}", "unknown variable 'item'"),
        ("{name: a, approval_timeout: 5}", "not a duration"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, steps, message):
    with pytest.raises(UsageError, match=r"c\.yaml:2: ") as caught:
        read(tmp_path, f"steps:\n  [{steps}]")
    assert message in str(caught.value)


def test_data_in_a_chain_file_is_typed_as_json_and_loses_nothing(tmp_path):
    chain = read(
        tmp_path,
        """
        steps:
          - {name: no, chain: agent, inputs: {n: 5, on: True, zip: 01234, version: 1.10, country: NO, q: "5", x: 0.5}}
          - {name: 1.10, output_schema: {type: [number, null], maximum: 0.50}}
        """,
    )
    assert chain.steps[0].inputs == {
        "n": 5,
        "on": True,
        "zip": "01234",
        "version": "1.10",
        "country": "NO",
        "q": "5",
        "x": 0.5,
    }
    assert (chain.steps[1].name, chain.steps[1].output_schema) == ("1.10", {"type": ["number", "null"], "maximum": 0.5})


@pytest.mark.parametrize(
    "line",
    [
        "prompt: Summarise ticket #{{ request }} in one line",
        "prompt: Close ticket #12",
        "prompt: Order # {{ request }}",
        "prompt: #{{ request }} is late",
        "check: Is it about #12?",
        "prompt: Use ## Summary as the heading",
        "prompt: Close ticket # 12 today",
        "prompt: Make a title with a # in front",
        "prompt: Tag the post with\n      #launch and #news",
        "output_schema: {enum: [bug #1\n      ]}",
        "output_schema: {const: Rank #1\n      }",
        "for_each: [bug # 1\n      ]",
    ],
)
def test_text_that_a_hash_would_cut_is_refused(tmp_path, line):
    with pytest.raises(UsageError, match=r"c\.yaml:3: YAML reads this # .* quotes"):
        read(tmp_path, f"steps:\n  - name: a\n    {line}\n")


def test_comments_and_quoted_hashes_are_read_as_meant(tmp_path):
    text = "steps:\n  - name: a #1\n    prompt: 'Ticket #12' #x\n    system: C#  # why\n    role: Clerk  #old\n"
    (step,) = read(tmp_path, text).steps
    assert (step.name, step.prompt, step.system, step.role) == ("a", "Ticket #12", "C#", "Clerk")


def test_a_hash_before_the_first_line_of_a_text_is_refused(tmp_path):
    with pytest.raises(UsageError, match="YAML reads this #"):
        read(tmp_path, "steps:\n  - name: a\n    prompt:\n      # Heading\n      Write it.\n")


@pytest.mark.parametrize(
    "line",
    [
        "when: inputs.x #TODO drop",
        "for_each: inputs.x #TODO drop",
        "prompt: Say hello. # a greeting",
        "prompt: Say hello\n    # model: other",
        "system: # none yet",
        "output_schema:\n      type: string #for now",
        "tool: calculator\n    args:\n      expression: 2+2 # a sum",
    ],
)
def test_a_clear_comment_is_a_comment(tmp_path, line):
    text = f"steps:\n  - name: a\n    {line}\n"
    assert read(tmp_path, text) == read(tmp_path, text.rpartition("#")[0])


def test_an_empty_optional_key_counts_as_left_out(tmp_path):
    keys = "".join(f"    {key}:\n" for key in Step.model_fields if key not in ("name", "check"))
    text = f"name:\ndescription:\nbudget:\ninputs:\nsteps:\n  - name: a\n{keys}    check: {{prompt: Ok, system: }}\n"
    assert read(tmp_path, text) == read(tmp_path, "steps: [{name: a, check: Ok}]")
    with pytest.raises(UsageError, match="Did you mean 'description'"):
        read(tmp_path, "descripton:\nsteps: [{name: a}]")
