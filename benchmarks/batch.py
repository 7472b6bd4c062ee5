"""Time `hardwon batch` with a scripted model, and take its peak memory. docs/batch.md has the method.

make bench-batch ARGS="--rows 1000 10000"
"""

import argparse
import json
import sys

from hardwon.testing import ScriptedModel
from support.measuring import measure
from support.project import scratch_project


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 10_000])
    parser.add_argument("--concurrency", default="16")
    options = parser.parse_args()
    with ScriptedModel(lambda request: request.last.upper()) as model, scratch_project(model.url) as project:
        project.write("chains/shout.yaml", "steps: [{name: shout}]")
        for rows in options.rows:
            requests = [f"Row {number} of {rows}. {'More text. ' * 90}".strip() for number in range(rows)]
            project.write("in.csv", "request\n" + "\n".join(requests))
            output = project.folder / f"out-{rows}.jsonl"
            arguments = ["batch", "in.csv", "--chain", "shout", "--output", output.name]
            arguments += ["--concurrency", options.concurrency]
            model.requests.clear()
            (seconds, megabytes), (again, _) = measure(project, *arguments), measure(project, *arguments)
            answers = [json.loads(line)["answer"] for line in output.read_text().splitlines()]
            if answers != [request.upper() for request in requests] or len(model.requests) != rows:
                sys.exit(f"The output is wrong, or {rows:,} rows took {len(model.requests):,} calls.")
            print(
                f"{rows:,} rows: {seconds:.1f} s, {1000 * seconds / rows:.0f} ms a row, at most {megabytes:.0f} MB. "
                f"The same command again: {again:.1f} s.",
                flush=True,
            )


if __name__ == "__main__":
    main()
