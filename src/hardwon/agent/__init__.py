"""This package builds the messages that a model is sent, and parses its replies. It does no I/O.

A model calls tools in one of two protocols. In the native protocol it uses its provider's tool calls. In the text
protocol it writes `Action:` and `FINAL ANSWER:` lines, and reads each result as an `Observation:`.

Sending: `conversation` builds the messages from `prompts` and `examples`, and `fitting` cuts them to the window.

Reading: `response` turns a reply into calls, an answer or a failure. It uses `parser` for the text protocol,
`arguments` for a call's arguments, and `typed_answers` for an answer that must fit a schema.
"""
