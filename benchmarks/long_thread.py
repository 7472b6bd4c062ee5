"""The storage and the speed of a long thread, on a scratch local stack with a scripted model.

make bench-threads ARGS="--messages 1000"
"""

import argparse
import asyncio
import os
import time
from pathlib import Path
from statistics import median

import hardwon
from hardwon.testing import ScriptedModel
from support.project import scratch_project

_WINDOW = 30
"""How many messages each median is taken over."""


def stored(project):
    """Return the number of files and of bytes that the project has in the journal."""
    sizes = [path.stat().st_size for path in project.journal.parent.rglob("*") if path.is_file()]
    return len(sizes), sum(sizes)


def cpu_seconds(process):
    user, system = Path(f"/proc/{process.popen.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


async def measure(project, model, messages):
    def script(request):
        model.requests.clear()
        return "Sure. " + "word " * 80

    model.script(script)
    project.configure("[models.gpt-4o]\ncontext_window = 4000")
    worker = project.worker()
    async with await hardwon.connect(project.folder) as client:

        async def send(thread, number):
            began, cpu = time.monotonic(), cpu_seconds(worker)
            await (await client.start(f"Message {number}. " + "text " * 40, thread=thread)).result()
            return time.monotonic() - began, cpu_seconds(worker) - cpu

        sizes, last = {}, messages - _WINDOW
        for number in range(1, last + 1):
            await send("long", number)
            if number == 100:
                sizes[100] = stored(project)
        before = stored(project)
        for number in range(1, 101 - _WINDOW):
            await send("short", number)
        # The two threads take turns, so that the machine's load bears on both alike.
        samples = {"short": [], "long": []}
        for offset in range(1, _WINDOW + 1):
            samples["short"].append(await send("short", 100 - _WINDOW + offset))
            samples["long"].append(await send("long", last + offset))
        sizes[messages] = tuple(both - short for both, short in zip(stored(project), sizes[100], strict=True))
        assert sizes[messages] > before and len(await client.thread("long").messages()) == 2 * messages
    for count, name in ((100, "short"), (messages, "long")):
        seconds, cpu = zip(*samples[name], strict=True)
        print(
            f"{count} messages: {sizes[count][0]} files, {sizes[count][1] / 1e6:.2f} MB; the last {_WINDOW} take "
            f"{median(seconds) * 1000:.0f} ms (median) and {sum(cpu) / _WINDOW * 1000:.0f} ms of the worker's CPU each"
        )
    print(f"storage ratio {sizes[messages][1] / sizes[100][1]:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=1000, help="At least 130.")
    messages = parser.parse_args().messages
    with ScriptedModel() as model, scratch_project(model.url) as project:
        os.environ.update(project.env)
        asyncio.run(measure(project, model, messages))


if __name__ == "__main__":
    main()
