"""`hardwon chat`, at a real terminal and from a pipe."""

import json
import os
import select
import subprocess
import sys
from contextlib import suppress

import pytest

from hardwon.testing import call, error
from support.files import PNG
from support.project import until

TOOLS = """
    @tool(approval=True)
    def refund(order: int):
        note("refund")
        return "refunded"

    @tool
    def slow():
        note("slow")
        hold()
"""
# The command's process must make the terminal its own, or Ctrl-C would not reach it.
WITH_TERMINAL = "import os; os.login_tty(0); from hardwon.cli.main import main; main()"


class Terminal:
    def __init__(self, project, *arguments):
        self.screen, self._seen = "", 0
        self._master, slave = os.openpty()
        command = [sys.executable, "-c", WITH_TERMINAL, "chat", *arguments]
        env = project.environment(TERM="xterm", INPUTRC=os.devnull)
        self.process = subprocess.Popen(command, cwd=project.folder, env=env, stdin=slave, stdout=slave, stderr=slave)
        os.close(slave)
        project.processes.append(self.process)

    def type(self, text):
        os.write(self._master, text.encode())

    def shows(self, *texts):
        """Wait until the texts have appeared, in order, after what was last waited for."""
        for text in texts:
            try:
                until(lambda text=text: text in self._read()[self._seen :])
            except AssertionError:
                pytest.fail(f"{text!r} never appeared in:\n{self.screen}")
            self._seen = self.screen.index(text, self._seen) + len(text)

    def _read(self):
        with suppress(OSError):
            while select.select([self._master], [], [], 0)[0]:
                self.screen += os.read(self._master, 65536).decode(errors="replace")
        return self.screen


def said(request):
    return [message["content"] for message in request.messages if message["role"] == "user"]


def test_a_conversation_at_a_terminal(project, model):
    project.tools(TOOLS, "graph = false")
    (project.folder / "a b.png").write_bytes(PNG)
    project.write("chains/shop.yaml", "steps: [{name: a, tools: [refund, slow, ask_user]}]")
    why = call("ask_user", question="Why?")
    model.script(
        [
            why,
            call("refund", order=7),
            "Done \x1b[2J now.",
            call("slow"),
            error(400, "No good"),
            "A picture.",
            why,
            "Bye.",
        ]
    )
    chat = Terminal(project, "--thread", "t", "--chain", "shop")
    chat.shows("Thread t.", "> ")
    chat.type("Refund \\\r")
    chat.shows("… ")
    chat.type("order 7\r")
    chat.shows("Why?", "Answer: ")
    chat.type("It broke\r")
    chat.shows('refund {"order": 7}', "Approve?")
    chat.type("y\r")
    chat.shows("→ refunded", "now.", "\n", "> ")
    chat.type("Take your time\r")
    until(lambda: "slow" in project.ledger())
    chat.type("\x03")
    chat.shows("Cancelled.", "> ")
    chat.type("Fail\r")
    chat.shows("No good", "> ")
    chat.type("/file none.png\r")
    chat.shows("none.png", "none.png", "> ")
    chat.type("/file a b.png\r")
    chat.shows("goes with the next message", "> ")
    chat.type("What is it?\r")
    chat.shows("A picture.", "> ")
    chat.type("One more thing\r")
    chat.shows("Why?", "Answer: ")
    chat.type("\x04")
    chat.shows("Go on with: hardwon chat --thread t")
    assert chat.process.wait(60) == 0
    assert said(model.requests[-1])[:3] == ["Refund \norder 7", "Take your time", "Fail"]
    assert [file.data for file in model.requests[-1].files] == [PNG] and project.ledger() == ["refund", "slow"]
    assert chat.screen.count("now.") == 1 and "\x1b[2J" not in chat.screen and "Traceback" not in chat.screen

    again = Terminal(project, "--thread", "t")
    again.shows("> What is it?", "A picture.", "Answer: ")
    again.type("No reason\r")
    again.shows("Bye.", "> ")
    again.type("\x04")
    assert again.process.wait(60) == 0 and model.requests[-1].results[-1] == "No reason"


def test_piped_lines_are_messages_or_answers_and_only_what_the_agent_says_reaches_stdout(project, model):
    project.configure("graph = false")
    project.write("chains/sums.yaml", "steps: [{name: a, tools: [calculator, ask_user]}]")
    by = call("ask_user", question="By what?")
    model.script([by, call("calculator", expression="6*7"), "42", by, "43", error(400)])
    done = project.cli("chat", "--chain", "sums", input="\ufeffMultiply six\r\n\r\nSeven\r\nAdd to it")
    assert done.stdout == "By what?\n42\nBy what?\n" and "calculator" in done.stderr
    thread = done.stderr.split()[-1]
    assert project.cli("run", "One", "--thread", thread).stdout == "43\n"
    reported = json.loads(project.cli("chat", "--thread", thread, "--json", input="More\n", status=1).stdout)
    assert (reported["thread"], [result["status"] for result in reported["results"]]) == (thread, ["failed"])
    assert said(model.requests[-1]) == ["Multiply six", "Add to it", "More"]
    assert model.requests[-1].results == ["Seven", "42", "One"]
    listed = project.json("thread", thread, "--limit", "2")
    assert [(message["content"], message["status"]) for message in listed] == [("43", "completed"), ("More", "failed")]
