from __future__ import annotations

import signal
import subprocess
import sys
from dataclasses import replace

import psutil

from hardwon.stack.process import Slot, clean_environment, wait_until

PRELUDE = """
import os, pathlib, sys, threading
from hardwon.stack.process import Slot, clean_environment
slot = Slot(pathlib.Path(sys.argv[1]))
"""


def test_a_program_never_runs_if_its_launcher_dies_before_recording_it(tmp_path, is_gone):
    script = """
def die(record):
    print(record.pid, flush=True)
    os.kill(os.getpid(), 9)
slot.write = die
slot.launch(["touch", "ran"], clean_environment())
"""
    launcher = subprocess.run([sys.executable, "-c", PRELUDE + script, tmp_path], capture_output=True)
    assert launcher.returncode == -signal.SIGKILL
    assert wait_until(lambda: is_gone(int(launcher.stdout)), 60)
    assert not (tmp_path / "ran").exists()


def test_a_zombie_is_not_alive(tmp_path, kill):
    script = """
threading.Thread.start = lambda thread: None  # nothing reaps the child
launched = slot.launch(["sleep", "300"], clean_environment())
print(flush=True)
sys.stdin.read()
"""
    command = [sys.executable, "-c", PRELUDE + script, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        slot = Slot(tmp_path)
        record = slot.read()
        assert slot.alive(record)
        kill(record.pid)
        assert psutil.Process(record.pid).status() == psutil.STATUS_ZOMBIE
        assert not slot.alive(record)
        assert slot.stop() is False


def test_stop_ends_what_a_killed_process_left_behind(tmp_path, kill, is_gone):
    slot = Slot(tmp_path)
    helper = "import os, time; print(os.getpid(), flush=True); time.sleep(300)"
    record, _ = slot.launch(["sh", "-c", '"$0" -c "$1" & wait', sys.executable, helper], clean_environment())
    assert wait_until(lambda: slot.log.read_text().endswith("\n"), 60)
    orphan = int(slot.log.read_text())
    kill(record.pid)
    assert not is_gone(orphan)
    slot.stop()
    assert is_gone(orphan)


def test_a_process_is_still_recognised_after_the_clock_is_set(tmp_path, is_gone):
    slot = Slot(tmp_path)
    stubborn = "import signal, time; signal.signal(15, signal.SIG_IGN); print(flush=True); time.sleep(300)"
    record, _ = slot.launch([sys.executable, "-c", stubborn], clean_environment())
    assert wait_until(lambda: slot.log.stat().st_size > 0, 60)
    slot.write(replace(record, created=record.created - 3600))
    assert slot.stop(grace=0.1) is True
    assert is_gone(record.pid)
