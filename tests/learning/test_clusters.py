import json

import pytest

from hardwon.learning.clusters import Evidence, signature
from hardwon.learning.lesson_text import mask, mask_call


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Order A-1042 not found", "Order B-77 not found"),
        ("No such file: '/srv/a/report.csv'", "No such file: 'C:\\Users\\b\\notes.txt'"),
        ("cannot open data/in.csv", "cannot open old/more/out.json"),
        ("Row 3f2b8c1e-9d4a-4b7e-8c21-0a1b2c3d4e5f is locked until 12:30.", "Row 7 is locked until 2027-01-05T09:00."),
        ("GET https://a.example/x?y=z failed", "GET http://b.example/ failed"),
        ("No user ada@example.com", "No user bob@example.org"),
    ],
)
def test_one_fault_has_one_signature(first, second):
    assert signature(first) == signature(second)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Order A-1 not found", "Order A-1 is cancelled"),
        ("HTTP 404 for item 7", "HTTP 403 for item 7"),
        ("missing 'name'", "missing 'age'"),
        ("Use DD/MM/YYYY", "Use MM/DD/YYYY"),
    ],
)
def test_different_faults_do_not(first, second):
    assert signature(first) != signature(second)


def test_echoed_input_is_not_part_of_the_fault():
    assert signature("Unknown city New York", ["New York"]) == signature("Unknown city Oslo", ["Oslo", 3])


def test_only_ample_evidence_retires_a_lesson():
    records = [(0, 0), (5, 5), (15, 15), (16, 16), (100, 70), (100, 95)]
    assert [Evidence(*record).retired for record in records] == [False, False, False, True, False, True]


@pytest.mark.parametrize(
    "text",
    [
        "Authorization: Bearer abcd1234hunter2",
        "postgres://app:hunter2@db:5432/x",
        "AWS_SECRET_ACCESS_KEY=hunter2",
        "my password is hunter2",
        '{"password": "correct hunter2 battery"}',
        "first line\nsk-hunter2hunter2",
    ],
)
def test_secrets_are_masked_in_requests_and_in_arguments(text):
    assert "hunter2" not in mask(text, 300) + mask_call("tool", json.dumps({"body": text}))
