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


def stored(project):
    """Return the number of files and of bytes that the project has in the journal."""
    sizes = [path.stat().st_size for path in project.journal.parent.rglob("*") if path.is_file()]
    return len(sizes), sum(sizes)


def cpu_seconds(process):
    user, system = Path(f"/proc/{process.popen.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


async def measure(project, model, messages, short, window):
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

        sizes, last = {}, messages - window
        for number in range(1, last + 1):
            await send("long", number)
            if number == short:
                sizes[short] = stored(project)
        before = stored(project)
        for number in range(1, short + 1 - window):
            await send("short", number)
        # The two threads take turns, so that the machine's load bears on both alike.
        samples = {"short": [], "long": []}
        for offset in range(1, window + 1):
            samples["short"].append(await send("short", short - window + offset))
            samples["long"].append(await send("long", last + offset))
        sizes[messages] = tuple(both - other for both, other in zip(stored(project), sizes[short], strict=True))
        assert sizes[messages] > before and len(await client.thread("long").messages()) == 2 * messages
    for count, name in ((short, "short"), (messages, "long")):
        seconds, cpu = zip(*samples[name], strict=True)
        print(
            f"{count} messages: {sizes[count][0]} files, {sizes[count][1] / 1e6:.2f} MB; the last {window} take "
            f"{median(seconds) * 1000:.0f} ms (median) and {sum(cpu) / window * 1000:.0f} ms of the worker's CPU each"
        )
    print(f"storage ratio {sizes[messages][1] / sizes[short][1]:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=1000, help="in the long thread")
    parser.add_argument("--short", type=int, default=100, help="messages in the thread that it is compared with")
    parser.add_argument("--window", type=int, default=30, help="how many messages each median is taken over")
    given = parser.parse_args()
    if not 1 <= given.window <= given.short <= given.messages - given.window:
        parser.error("--window takes 1 to --short, and --messages at least their sum")
    with ScriptedModel() as model, scratch_project(model.url) as project:
        os.environ.update(project.env)
        asyncio.run(measure(project, model, given.messages, given.short, given.window))


if __name__ == "__main__":
    main()
