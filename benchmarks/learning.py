"""Whether feedback makes a real model better on public data. docs/learning.md has the method.

make bench-learning DATA=folder ARGS="--folder results --split dev"

Everything is kept in --folder. After a kill, the same command goes on. Use a new folder for other settings.
"""

import argparse
import asyncio
import hashlib
import json
import os
import random
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from itertools import zip_longest
from pathlib import Path
from statistics import median

import calendar_hints
import calendar_tools
import numpy as np

from hardwon.embeddings.local import LocalEmbedder
from hardwon.stack.local import LocalStack
from hardwon.testing import ScriptedModel
from hardwon.util.statistics import paired_difference, wilson
from support.project import HARDWON, clear_environment

PARTS = ("corrections", "thumbs", "noisy", "calendar", "gsm8k")
WRONG_SHARE = 0.2
BANKING = "Label the bank customer's message. Reply with exactly one of these labels, and nothing else:\n\n{}"
CALENDAR = (
    "You manage the user's calendar with your tools. It is Thursday 2023-11-30 00:00:00. Meetings lie between 9:00 and "
    "18:00. Write times as YYYY-MM-DD HH:MM:SS. Search for an event to learn its event_id before you change it. "
    "Keep thoughts and answers to one short sentence."
)
CALENDAR_TOOLS = ["search_events", "read_event", "find_email_address", "create_event", "update_event", "delete_event"]
SETTINGS = """\
project = "learning-{name}"
model = "measured"
tools = ["calendar_tools.py"]
approval_timeout = "1s"  # a kill during a change may lead to a question, and nobody is there to answer it
retention.executions = "365d"
retention.failures = "365d"
{more}

[models.measured]
name = "{model}"
temperature = 0
context_window = 8192
extra_body = {{ stop = ["\\nObservation:"] }}  # saves the time of making up results, which are dropped anyway
timeout = "1h"  # a model on a busy machine is slow
{base_url}

[models.echo]
base_url = "{echo}"
"""


def read_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def save(path, text):
    """Write a file whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    (unfinished := path.with_suffix(".tmp")).write_text(text)
    unfinished.replace(path)


class Bench:
    """A project in a folder, whose evals are each run once and kept under results/."""

    def __init__(self, options, echo_url):
        self.options = options
        self.folder = options.folder.resolve()
        self.home = (options.home or self.folder / "home").resolve()
        self.summary_path = self.folder / f"summary-{options.split}.json"
        self.summary = json.loads(self.summary_path.read_text()) if self.summary_path.exists() else {}
        fixed = json.dumps({name: getattr(options, name) for name in ("model", "protocol", "setting", "attempts")})
        if (kept := self.folder / "settings.json").exists() and kept.read_text() != fixed:
            sys.exit(f"{self.folder} was measured with {kept.read_text()}. Use those settings, or another --folder.")
        save(kept, fixed)
        if not (name := self.folder / "name").exists():
            save(name, os.urandom(4).hex())
        base_url = f'base_url = "{options.base_url}"' if options.base_url else ""
        values = {"more": "\n".join(options.setting), "model": options.model, "base_url": base_url, "echo": echo_url}
        save(self.folder / "hardwon.toml", SETTINGS.format(name=name.read_text(), **values))
        for module in ("calendar_tools.py", "banking_scorer.py"):
            shutil.copy(Path(__file__).with_name(module), self.folder)

    def chain(self, name, **step):
        save(self.folder / "chains" / f"{name}.yaml", json.dumps({"steps": [{"name": name, **step}]}))

    def hardwon(self, *arguments):
        env = os.environ | {"HARDWON_HOME": str(self.home)}
        return subprocess.run(
            [*HARDWON, *arguments], cwd=self.folder, env=env, stdout=subprocess.PIPE, text=True
        ).stdout

    def evaluate(self, name, cases, *options):
        """Return the report of `hardwon eval` on some cases. An eval that has completed is never run again."""
        if (kept := self.folder / "results" / f"{name}.json").exists():
            return json.loads(kept.read_text())
        print(f"== {name}", file=sys.stderr, flush=True)
        save(self.folder / "cases" / f"{name}.jsonl", "".join(json.dumps(case) + "\n" for case in cases))
        while "running" in (earlier := self._evals_of(f"{name}.jsonl")):
            time.sleep(2)  # the command of a benchmark that was killed is still at work
        if "completed" in earlier:
            printed = self.hardwon("evals", earlier["completed"], "--json")
        else:
            printed = self.hardwon("eval", f"cases/{name}.jsonl", *options, "--json")
        if not printed or (report := json.loads(printed))["status"] != "completed":
            sys.exit(f"{name} did not complete. Put that right, and run the same command again.")
        save(kept, printed)
        return report

    def _evals_of(self, source):
        """Return the id of a data set's eval for each status."""
        listed = json.loads(self.hardwon("evals", "--json", "--limit", "10000"))
        return {one["status"]: one["id"] for one in listed if one["source"] == source}

    def show(self, name, passed, baseline=None, report=None, **more):
        """Print one line of the results, and keep it with each case's score."""
        count, wins = len(passed), sum(passed)
        line = {"passed": wins, "cases": count, "interval": wilson(wins, count), "scores": list(map(int, passed))}
        text = "{}: {} of {}, {:.1%} ({:.1%} to {:.1%})".format(name, wins, count, wins / count, *line["interval"])
        for other, scores in (baseline or {}).items():
            line[f"against {other}"] = change = paired(scores, passed)
            text += "; against {}: {:+.1f} points ({:+.1f} to {:+.1f})".format(other, *change)
        if report:
            line |= spent(*report)
            text += "; {input_tokens:.0f} + {output_tokens:.0f} tokens and a median of {median_s:.1f} s a case"
            text = (text + ", {total_s:.0f} s in all, {failed_runs} failed runs, {seen} seen").format(**line)
        self.keep(name, line | more, "; ".join([text, *(f"{key} {value}" for key, value in more.items())]))

    def keep(self, name, line, text):
        self.summary[name] = line
        print(text, flush=True)
        save(self.summary_path, json.dumps(self.summary))


def scores(report, variant=-1):
    return [case["results"][variant]["passed"] for case in report["cases"]]


def paired(before, after):
    """Return the difference between two lists of scores on the same cases, and its 95% interval, in points."""
    pairs = list(zip(before, after, strict=True))
    lost, gained = pairs.count((True, False)), pairs.count((False, True))
    return [100 * share for share in ((gained - lost) / len(pairs), *paired_difference(lost, gained, len(pairs)))]


def spent(report, variant):
    totals = report["variants"][variant]
    seconds = [case["results"][variant]["duration_ms"] / 1000 for case in report["cases"]]
    return {
        "input_tokens": totals["usage"]["input_tokens"] / len(seconds),
        "output_tokens": totals["usage"]["output_tokens"] / len(seconds),
        "median_s": median(seconds),
        "total_s": sum(seconds),
        "failed_runs": sum(totals["errors"].values()),
        "seen": sum(case["seen"] for case in report["cases"]),
    }


def with_wrong_labels(cases, labels):
    """Give a fifth of the cases another label, chosen at random. It decides their score and is their correction."""
    dice = random.Random(17)
    wrong = set(dice.sample(range(len(cases)), round(WRONG_SHARE * len(cases))))
    return [
        case | {"expected": dice.choice([label for label in labels if label != case["expected"]])}
        if n in wrong
        else case
        for n, case in enumerate(cases)
    ]


def copy_nearest(bench, known, cases):
    """Score the baseline with no model: the label of the known request that is nearest by hardwon's embeddings."""
    if not known:
        return [False] * len(cases)
    (stack := LocalStack(bench.home)).install_embedding_model()
    vectors = np.array(asyncio.run(LocalEmbedder(stack.embedding_model).embed([c["request"] for c in known + cases])))
    nearest = (vectors[len(known) :] @ vectors[: len(known)].T).argmax(axis=1)
    return [known[index]["expected"] == case["expected"] for index, case in zip(nearest, cases, strict=True)]


def banking(bench, parts):
    """Measure Banking77. The corrections always come first, because their eval also has the model without examples."""
    options, splits = bench.options, defaultdict(list)
    for row in read_lines(options.data / "banking77.jsonl"):
        splits[row["split"]].append({"request": row["text"], "expected": row["label"]})
    labels = sorted({case["expected"] for case in splits["learn"] + splits["dev"]})
    save(bench.folder / "labels.json", json.dumps(labels))
    bench.chain("banking", system=BANKING.format("\n".join(labels)), max_tokens=48, max_turns=1)
    to_learn, cases = splits["learn"][: options.learn], splits[options.split][: options.cases]
    for part in ["corrections", *(part for part in ("thumbs", "noisy") if part in parts)]:
        scope = f"banking-{part}-{len(to_learn)}"
        common = ["--chain", "banking", "--protocol", "native", "--scope", scope]
        common += ["--scorer", "banking_scorer.py:right_label", "--concurrency", str(options.concurrency)]
        known = with_wrong_labels(to_learn, labels) if part == "noisy" else to_learn
        # With corrections, each case becomes an example whatever the model answers, so short prompts will do.
        manner = "--thumbs-only" if part == "thumbs" else "--no-lessons"
        learnt = bench.evaluate(f"{scope}-learn", known, *common, "--learn", manner)
        bench.show(f"Banking77, {part}, while learning", scores(learnt), report=(learnt, 0))
        if part == "thumbs":
            known = [case for case, passed in zip(known, scores(learnt), strict=True) if passed]
        compare = ["--compare", "lessons"] if part == "corrections" else []
        report = bench.evaluate(f"{scope}-{options.split}-{len(cases)}", cases, *common, *compare)
        if compare:
            bench.show("Banking77, without", without := scores(report, 0), report=(report, 0))
        bench.show(f"Banking77, {part}, copying the nearest", copied := copy_nearest(bench, known, cases))
        bench.show(f"Banking77, {part}", scores(report), {"without": without, "copying": copied}, (report, -1))


def calendar_cases(bench):
    """Return the tasks to practise on and those to measure on, taking the templates in turn.

    WorkBench has no `dev` tasks, so for that split the last `learn` task of each template is held out.
    """
    options, by_template = bench.options, defaultdict(lambda: defaultdict(list))
    for task in read_lines(options.data / "workbench/tasks.jsonl"):
        if task["domain"] == "calendar":
            by_template[task["split"]][task["template"]].append({"request": task["query"], "actions": task["actions"]})
    to_learn, measured = list(by_template["learn"].values()), list(by_template["test"].values())
    if options.split == "dev":
        to_learn, measured = [tasks[:-1] for tasks in to_learn], [tasks[-1:] for tasks in to_learn]
    to_learn, measured = ([t for turn in zip_longest(*groups) for t in turn if t] for groups in (to_learn, measured))
    events = calendar_tools.calendar_after([], bench.folder)
    hinted = [case | {"hint": calendar_hints.hint(case, events)} for case in to_learn[: options.calendar_learn]]
    return hinted, measured[: options.calendar_cases]


def calendar(bench):
    options = bench.options
    for table in ("calendar_events.csv", "email_addresses.csv"):
        shutil.copy(options.data / "workbench" / table, bench.folder)
    bench.chain("calendar", system=CALENDAR, tools=CALENDAR_TOOLS, max_tokens=200, max_turns=8)
    to_learn, cases = calendar_cases(bench)
    scope = f"calendar-for-{options.split}-{len(to_learn)}"
    common = ["--chain", "calendar", "--scope", scope, "--scorer", "calendar_tools.py:solved"]
    common += ["--concurrency", str(options.concurrency)]
    common += ["--protocol", options.protocol] if options.protocol else []
    learnt = bench.evaluate(f"{scope}-learn", to_learn, *common, "--learn", "--attempts", str(options.attempts))
    practice = learnt["variants"][0]["practice"]
    bench.show("Calendar, while learning", scores(learnt), report=(learnt, 0), practice=practice)
    report = bench.evaluate(f"{scope}-{options.split}-{len(cases)}", cases, *common, "--compare", "lessons")

    def outcomes(done):
        pairs = zip(done, cases, strict=True)
        return [calendar_tools.outcome(actions, case["actions"], bench.folder) for actions, case in pairs]

    def harmful(variant):
        runs = [case["results"][variant]["run"] for case in report["cases"]]
        return [found == "harmful" for found in outcomes(calendar_tools.actions_of(run, bench.folder) for run in runs)]

    bench.show("Calendar, doing nothing", nothing := [found == "solved" for found in outcomes([[]] * len(cases))])
    bench.show("Calendar, without", without := scores(report, 0), report=(report, 0))
    bench.show("Calendar, with practice", scores(report), {"without": without, "doing nothing": nothing}, (report, 1))
    bench.show("Calendar, harmful without", harmful(0))
    bench.show("Calendar, harmful with practice", harmful(1), {"without": harmful(0)})


def gsm8k(bench):
    """Count the GSM8K prompts that what was learnt changes, in each scope that has learnt something.

    The model here answers with a digest of its request. The problems go to the default chain, and also to the
    chain that the scope's examples are for.
    """
    problems = [{"request": row["question"]} for row in read_lines(bench.options.data / "gsm8k.jsonl")]
    problems = problems[: bench.options.problems]
    scopes = sorted(path.stem.removesuffix("-learn") for path in (bench.folder / "results").glob("*-learn.json"))
    if not scopes:
        sys.exit("Nothing has been learnt in this folder. Run the other --parts first.")
    for scope in scopes:
        for chain in ("agent", scope.partition("-")[0]):
            options = ["--chain", chain, "--scope", scope, "--model", "echo", "--scorer", "completes"]
            report = bench.evaluate(
                f"gsm8k-{scope}-{chain}-{len(problems)}", problems, *options, "--compare", "lessons"
            )
            digests = [[result["answer"] for result in case["results"]] for case in report["cases"]]
            if not all(map(all, digests)):
                sys.exit(f"Some runs of {report['id']} failed, so their prompts are not known.")
            changed = [int(without != with_lessons) for without, with_lessons in digests]
            name = f"GSM8K, through the chain {chain} in the scope {scope}"
            bench.keep(name, {"changed": changed}, f"{name}: {sum(changed)} of {len(changed)} prompts changed")


def digest_of(request):
    return hashlib.sha256(json.dumps(request.body, sort_keys=True).encode()).hexdigest()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="the folder of the data sets")
    parser.add_argument("--folder", type=Path, required=True, help="where the project and every result are kept")
    parser.add_argument("--split", choices=["dev", "test"], required=True, help="the cases to measure on")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--learn", type=int, default=300, help="Banking77 cases to learn from")
    parser.add_argument("--cases", type=int, default=300, help="Banking77 cases to measure on")
    parser.add_argument("--calendar-learn", type=int, help="calendar tasks to practise on; all by default")
    parser.add_argument("--calendar-cases", type=int, help="calendar tasks to measure on; all by default")
    parser.add_argument("--attempts", type=int, default=2, help="the most runs of a calendar task in practice")
    parser.add_argument("--problems", type=int, default=200, help="GSM8K problems")
    parser.add_argument("--model", default="local")
    parser.add_argument("--protocol", choices=["native", "text"], help="for the calendar; the model's own by default")
    parser.add_argument("--base-url", help="the address of a server for --model")
    parser.add_argument("--concurrency", type=int, default=1, help="runs at a time, for a server that batches requests")
    parser.add_argument("--setting", action="append", default=[], help="for hardwon.toml, as in 'learning.examples=6'")
    parser.add_argument("--home", type=Path, help="use the stack of this HARDWON_HOME, and leave it up")
    options = parser.parse_args()
    needed = ("banking77.jsonl", "workbench/tasks.jsonl", "gsm8k.jsonl")
    if missing := [name for name in needed if not (options.data / name).is_file()]:
        parser.error(f"{options.data} has no {missing[0]}. docs/learning.md says where it comes from.")
    clear_environment()
    with ScriptedModel(digest_of) as echo:
        bench = Bench(options, echo.url)
        try:
            if {"corrections", "thumbs", "noisy"} & set(options.parts):
                banking(bench, options.parts)
            if "calendar" in options.parts:
                calendar(bench)
            if "gsm8k" in options.parts:
                gsm8k(bench)
        finally:
            if not options.home:
                bench.hardwon("down")


if __name__ == "__main__":
    main()
