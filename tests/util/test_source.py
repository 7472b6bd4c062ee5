import ast
import gc
import threading

from hardwon.util.source import parse_module


def test_a_module_is_parsed_although_another_thread_parses_meanwhile():
    others = []

    def parse_in_another_thread(phase, info):
        """A collection runs Python code, which lets other threads run in the middle of a parse."""
        if not others:
            others.append(threading.Thread(target=ast.parse, args=["a + b"]))
            others[0].start()
            others[0].join()

    text = "def f():\n" + "    x = [g(1, 2), {3: 4}]\n" * 20_000
    gc.collect()
    gc.callbacks.append(parse_in_another_thread)
    try:
        (function,) = parse_module(text).body
    finally:
        gc.callbacks.remove(parse_in_another_thread)
    assert len(function.body) == 20_000
