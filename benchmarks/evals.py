"""Compare two prompts on GSM8K with the local model, and kill the eval midway. docs/evals.md has the method.

make bench-eval DATA=folder
"""

import argparse
import json
import re
import sys
import time
from pathlib import Path

from hardwon.testing import ScriptedModel, say
from support import journal_files
from support.project import scratch_project

LOCAL_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
PROMPTS = {
    "at-once": "Reply with only the final number. Do not explain.",
    "step-by-step": "Work it out step by step, in a few short lines. End with: The answer is <number>.",
}


def write_chains(project):
    for name, instruction in PROMPTS.items():
        prompt = "{{ request }}\n\n" + instruction
        step = {"name": "solve", "prompt": prompt, "temperature": 0, "max_tokens": 256, "max_turns": 1}
        project.write(f"chains/{name}.yaml", json.dumps({"steps": [step]}))


def follow(process, stop=lambda: False):
    """Pass on a command's progress until it ends, or `stop` holds."""
    shown = 0
    while True:
        ended, text = process.popen.poll() is not None, process.stderr
        print(text[shown:], end="", file=sys.stderr, flush=True)
        shown = len(text)
        if ended or stop():
            return
        time.sleep(0.5)


def finished_runs(project):
    """Return each ended run's attempts at model calls, and their replies."""
    return {
        run.name: {name: data for name, data in journal_files.entries(run).items() if name.startswith("s0.t")}
        for run in project.journal.iterdir()
        if (run / "end").exists()
    }


def requests_logged(project):
    """Count in the model server's own log, which owes nothing to hardwon's record."""
    log = (project.stack.home / "stack/model/output.log").read_text(errors="replace")
    return len(re.findall(r'POST +"/v1/chat/completions"', log))


def measure(project, data, problems, model, requests_served):
    runs = problems * len(PROMPTS)
    command = ["eval", str(data), "--limit", str(problems), "--scorer", "number", "--model", model, "--no-lessons"]
    command += ["--protocol", "native", "--concurrency", "1"]
    command += [word for name in PROMPTS for word in ("--chain", name)]
    began, served = time.monotonic(), requests_served()

    follow(first := project.spawn(*command), lambda: requests_served() - served > runs // 2)
    if first.popen.poll() is not None:
        sys.exit("The eval ended before it could be killed.")
    time.sleep(1)  # into the next model call
    first.kill()
    before, (paused,) = finished_runs(project), project.json("evals")
    print(f"Killed with SIGKILL: {paused['status']}, at {paused['finished']} of {runs} runs.", file=sys.stderr)

    follow(second := project.spawn(*command))
    after, evals = finished_runs(project), project.json("evals")
    redone = [run for run, calls in before.items() if after[run] != calls]
    served = requests_served() - served
    print(second.stdout)
    print(
        f"Killed at {paused['finished']} of {runs} runs. Finished runs that were redone: {len(redone)}. "
        f"Runs in the journal: {len(after)}. Requests in the model server's log: {served}. "
        f"Time in all: {time.monotonic() - began:.0f} s."
    )
    whole = [(one["id"], one["status"]) for one in evals] == [(paused["id"], "completed")]
    # Each run is one call, and only the one that the kill cut short may be made twice.
    if redone or not whole or len(after) != runs or not runs <= served <= runs + 1:
        sys.exit("The eval did not go on from where it was killed.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of gsm8k.jsonl")
    parser.add_argument("--problems", type=int, default=50)
    parser.add_argument("--smoke", action="store_true", help="use a scripted model, to check that it all runs")
    options = parser.parse_args()
    if not (data := (options.data / "gsm8k.jsonl").resolve()).is_file():
        parser.error(f"{data} does not exist. docs/learning.md says where it comes from.")
    if not 1 <= options.problems <= (available := len(data.read_bytes().splitlines())):
        parser.error(f"--problems takes 1 to {available}.")
    with ScriptedModel() as scripted, scratch_project(scripted.url) as project:
        write_chains(project)
        if options.smoke:
            half = ["The answer is 21."] * options.problems
            scripted.script([*half, say("This call lasts until the kill.").after(3600), *half])
            measure(project, data, options.problems, "scripted", lambda: len(scripted.requests))
        else:
            project.stack.start_model(LOCAL_MODEL)
            project.configure(f'local_model = "{LOCAL_MODEL}"')
            measure(project, data, options.problems, "local", lambda: requests_logged(project))


if __name__ == "__main__":
    main()
