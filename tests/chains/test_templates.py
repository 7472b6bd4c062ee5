import pytest

from hardwon import UsageError
from hardwon.chains import templates


@pytest.mark.parametrize(
    "source", ["{{ request.__class__.__mro__ }}", "{{ 9 ** (9 ** 9) }}", "{{ request * 10 ** 10 }}"]
)
def test_a_template_can_neither_escape_nor_exhaust_the_worker(source):
    with pytest.raises(UsageError):
        templates.render(source, {"request": "x"})


def test_an_input_named_like_a_method_is_an_input():
    source = '{{ inputs.values | default("none") }} {% for key, _ in inputs.items() %}{{ key }}{% endfor %}'
    assert templates.render(source, {"inputs": {"a": 1}}) == "none a"
    assert templates.render(source, {"inputs": {"values": 1}}) == "1 values"


@pytest.mark.parametrize(
    ("source", "value"),
    [
        ('{{ n }} as {"a": {"b": 1}}', '2 as {"a": {"b": 1}}'),
        ("{{ n }}{{ n }}", "22"),
        (' {{- {"a": {"b": n}} }}\n', {"a": {"b": 2}}),
    ],
)
def test_only_a_template_that_is_one_expression_keeps_its_type(source, value):
    assert templates.fill(source, {"n": 2}) == value


def test_a_step_named_like_a_method_is_seen_to_be_used():
    assert templates.uses("{{ steps.update.output }} {{ steps.copy.output }}").steps == {"update", "copy"}
