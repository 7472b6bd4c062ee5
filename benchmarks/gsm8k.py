"""Run the `agent` chain on GSM8K problems with a real model.

python benchmarks/gsm8k.py gsm8k.jsonl --model local --count 20

Each line of the file has a `question`, and an `answer` that ends with the right number.
"""

import argparse
import json
import re
import subprocess
import sys
import time
import uuid
from collections import Counter
from pathlib import Path


def last_number(text):
    numbers = re.findall(r"-?\d[\d,]*(?:\.\d+)?", text or "")
    return float(numbers[-1].replace(",", "")) if numbers else None


def hardwon(*arguments):
    done = subprocess.run([sys.executable, "-m", "hardwon", *arguments, "--json"], capture_output=True, timeout=1800)
    return json.loads(done.stdout) if done.stdout else sys.exit(done.stderr.decode())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="local")
    parser.add_argument("--count", type=int, default=20)
    options = parser.parse_args()
    problems = [json.loads(line) for line in options.data.read_text().splitlines()[: options.count]]
    scope, tally, began = f"gsm8k-{uuid.uuid4().hex[:8]}", Counter(), time.monotonic()
    for problem in problems:
        result = hardwon("run", problem["question"], "--model", options.model, "--scope", scope)
        calls = hardwon("show", result["id"])["steps"][0]["calls"]
        faults = [call["error"] and call["error"]["type"] for call in calls if call["kind"] == "model"]
        right = last_number(result["answer"]) == last_number(problem["answer"])
        ending = result["error"]["type"] if result["error"] else result["status"]
        tally.update({"right": right, "replies": len(faults), "malformed": faults.count("MalformedReply"), ending: 1})
        tally["runs that called a tool"] += len(calls) > len(faults)
        print(result["id"], ending, "right" if right else "wrong", f"{len(faults)} replies", flush=True)
    print(f"{len(problems)} problems in {time.monotonic() - began:.0f} s:", dict(tally))


if __name__ == "__main__":
    main()
