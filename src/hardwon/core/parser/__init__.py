"""Reads a model's reply in the text protocol. Pure, linear in the reply's length, and never raises."""

from hardwon.core.parser.reasoning import strip_reasoning
from hardwon.core.parser.reply import observed_action, parse_reply
from hardwon.core.parser.results import Action, Answer

__all__ = ["Action", "Answer", "observed_action", "parse_reply", "strip_reasoning"]
