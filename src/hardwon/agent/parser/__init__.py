"""Reads a model's reply in the text protocol. Pure, linear in the reply's length, and never raises."""

from hardwon.agent.parser.reasoning import strip_reasoning
from hardwon.agent.parser.reply import observed_action, parse_reply
from hardwon.agent.parser.results import Action, Answer

__all__ = ["Action", "Answer", "observed_action", "parse_reply", "strip_reasoning"]
