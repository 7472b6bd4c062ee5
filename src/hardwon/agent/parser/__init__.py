"""The parser for replies in the text protocol. It has no side effects, takes linear time and never raises."""

from hardwon.agent.parser.reasoning import strip_reasoning
from hardwon.agent.parser.reply import observed_action, parse_reply
from hardwon.agent.parser.results import Action, Answer

__all__ = ["Action", "Answer", "observed_action", "parse_reply", "strip_reasoning"]
