"""Score the `agent` chain on GSM8K problems with a real model, through `hardwon eval`.

python benchmarks/gsm8k.py gsm8k.jsonl --count 50 [--skip N] [other options of hardwon eval]

Each line of the file has a `question`, and an `answer` that is the right number. If the run is stopped, the same
command goes on with it.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="local")
    parser.add_argument("--count", type=int, default=50)
    parser.add_argument("--skip", type=int, default=0, help="leave out the first N, to try a change on other problems")
    options, others = parser.parse_known_args()
    problems = options.data.read_bytes().splitlines()[options.skip : options.skip + options.count]
    with tempfile.TemporaryDirectory() as folder:
        cases = Path(folder, "gsm8k.jsonl")
        cases.write_bytes(b"\n".join(problems))
        command = [sys.executable, "-m", "hardwon", "eval", cases, "--chain", "agent", "--model", options.model]
        scoring = ["--scorer", "number", "--request-column", "question", "--expected-column", "answer"]
        sys.exit(subprocess.run([*command, *scoring, *others]).returncode)


if __name__ == "__main__":
    main()
