"""Reading and updating the memo of a run's workflow."""

import pytest

from hardwon.core.memo import Memo, updated


def test_a_memo_of_release_0_1_is_read():
    stored = {"execution": "exec-1-abcdef", "project": "shop", "scope": "ann", "store": "s", "waiting": ["approval"]}
    assert Memo.read(stored) == Memo("exec-1-abcdef", "shop", "ann", store="s", waiting=("approval",))


@pytest.mark.parametrize("stored", [None, "text", [], {"execution": 5, "digest": {}, "waiting": "x", "sealed": True}])
def test_values_of_the_wrong_type_read_as_missing(stored):
    assert Memo.read(stored) == Memo()


def test_a_null_scope_differs_from_a_missing_one():
    assert Memo.read({"scope": None}) == Memo(scope_pending=True)


def test_a_long_digest_is_cut():
    assert Memo.read({"digest": "d" * 500}).digest == "d" * 100


def test_an_update_keeps_unknown_keys_and_nulls():
    assert updated({"later": [1], "scope": None}, {"store": "s"}) == {"later": [1], "scope": None, "store": "s"}


def test_an_update_that_changes_nothing_is_not_written():
    assert updated({"project": "shop"}, {"project": "shop", "waiting": []}) is None
