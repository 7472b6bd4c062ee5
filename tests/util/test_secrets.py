import pytest

from hardwon.learning.lesson_text import mask
from hardwon.util.secrets import Scrubber, secrets_in


def test_a_secret_that_is_also_a_word_leaves_answers_alone():
    environment = {
        "NEO4J_PASSWORD": "password",
        "CRM_TOKEN": "a1b2c3d4",
        "DB": "postgres://u:p%40ss-word@h",
        "HOME": "/home/x",
    }
    scrub = Scrubber(secrets_in(environment))
    assert (
        scrub("Reset your password: a1b2c3d4 p@ss-word /home/x") == "Reset your password: [redacted] [redacted] /home/x"
    )
    assert scrub.error("Bad password, key sk-proj-****abcd.") == "Bad [redacted], key [redacted]"


def test_only_what_is_named_or_shaped_like_a_secret_is_scrubbed():
    plain = {"SORT_KEY": "customer_account_id", "OPENAI_API_KEY": "not-needed", "CACHE_KEY": "v2.reports.monthly"}
    secret = {"PGPASSWORD": "hunter2hunter2", "OPENAI_API_KEY_2": "abcDEF123", "FAST_KEY": "9f8e7d6c5b4a39281706"}
    scrub = Scrubber(secrets_in(plain | secret))
    assert [scrub(value) for value in plain.values()] == list(plain.values())
    assert {scrub(value) for value in secret.values()} == {"[redacted]"}
    assert mask('db?password=hunter2&x=1 {"api_key": "abc"}', 99) == 'db?password=[secret]&x=1 {"api_key": "[secret]"}'


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("GITHUB_PAT", "{}"),
        ("TEMPORAL_GRPC_META_AUTHORIZATION", "Bearer {}"),
        ("SEARCH_URL", "https://search.example/?q=1&api_key={}&page=2"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "x-region=north,Authorization=Bearer%20{}"),
        ("OPENAI_CUSTOM_HEADERS", "X-Region: north\nX-Gateway-Key: {}"),
    ],
)
def test_a_login_is_found_wherever_a_setting_holds_it(name, value):
    plain = {"JIRA_URL": "https://jira.example/?projectKey=PLATFORM2", "OTEL_X_HEADERS": "x-team=customer-support"}
    scrub = Scrubber(secrets_in(plain | {name: value.format("k7Qp2mXw9z")}))
    assert scrub("north PLATFORM2 customer-support k7Qp2mXw9z") == "north PLATFORM2 customer-support [redacted]"
