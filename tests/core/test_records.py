from hardwon.core.records import ModelCall, ToolCall


def test_what_a_stored_call_leaves_out_is_read_back_the_same():
    """These values are part of the journal's format."""
    text, times = {"head": "", "size": 0, "blob": None}, {"time": 1, "ended": 2}
    failure, view = {"type": "T", "message": "m"}, {"protocol": "text", "clip": 9}
    reply = times | {"kind": "model", "model": "m", "view": view, "calls": [{"id": "1", "name": "n"}]}
    result = times | {"kind": "tool", "call_id": "1", "name": "n", "arguments": {}, "output": {}, "failure": failure}
    assert (ModelCall(**reply).stored(), ToolCall(**result).stored()) == (reply, result)
    assert ModelCall(**reply).model_dump() == reply | {
        **dict.fromkeys(["reused_from", "response_model", "finish_reason", "answer", "failure", "feedback"]),
        "view": view
        | {"first_turn": 0, "task_clip": None, "window": None, "notice": "", "whole_from": None}
        | {"keeps_notices": False, "reasoning_of": None, "reasoning_from": 0, "summary_turn": None, "examples": []},
        "calls": [{"id": "1", "name": "n", "arguments": {}, "problem": None, "written": ""}],
        "usage": {"input_tokens": 0, "output_tokens": 0, "cost": 0}
        | {"cached_tokens": 0, "cache_write_tokens": 0, "reasoning_tokens": 0},
        "request_bytes": 0,
        "content": text,
        "said": "",
        "long_said": None,
        "message": None,
        "summary": None,
        "notes": [],
        "changed_tools": {},
    }
    assert ToolCall(**result).model_dump() == result | {
        **dict.fromkeys(["reused_from", "page", "lesson"]),
        "failure": failure | {"stack": "", "teaches": True, "refusal": False},
        "arguments": text,
        "output": text,
        "structured": False,
        "edited": False,
        "cure": "",
    }
