"""The activity `call_tool`: one tool call, from the check of its arguments to its entry in the journal.

execution.py        the order of the work, and the attempts at running the tool
decisions.py        whether to make an attempt, and what follows a failed one
repeated_calls.py   refusing a call that may repeat a side effect, or asking a person about it
copied_values.py    refusing a call whose id or amount comes only from an example or a lesson
approval.py         asking for approval, and keeping to the arguments that were approved
ask_user.py         the built-in tool that waits for a person's answer
pending_call.py     the call, and the writing of its result or error
read_more.py        the built-in tool that reads the rest of a long text
"""

from hardwon.activities.tool_calls.execution import call

__all__ = ["call"]
