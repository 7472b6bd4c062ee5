"""Random sequences of timeouts, kills, deploys, resumes, forks, answers and cleanups, judged by the tools' ledger.

Each job is a family of runs. The seed fixes every choice; how far a run has got at each choice is up to the machine.
"""

import asyncio
import random
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

import hardwon
from hardwon import HardwonError
from hardwon.client import erasing
from hardwon.core.inputs import RetryInput
from hardwon.temporal.launch import new_execution_id
from hardwon.testing import call
from support.trial_command import main

CHAIN = """
    steps:
      - {name: charge, tool: charge, args: {payment: {job: "{{ request }}"}}}
      - {name: ready, tool: ready, args: {job: "{{ request }}"}}
      - {name: ship, prompt: "{{ request }}", tools: [ship]}
      - {name: notify, for_each: [1, 2], tool: notify, args: {job: "{{ request }}", to: "{{ item }}"}}
      - {name: refund, tool: refund, args: {payment: {job: "{{ request }}"}}}
"""
TOOLS = """
    import random, uuid
    from pydantic import BaseModel, Field

    class Payment(BaseModel):
        job: int
        reference: str = Field(default_factory=lambda: uuid.uuid4().hex)

    def act(effect, job, *details):
        note(" ".join(map(str, (job, effect, *details))))
        times = (HERE / "ledger").read_text().count(f"{job} {effect}")
        luck = random.Random(f"SEED {job} {effect} {times}").random()
        if luck < 0.1:
            raise ToolError("Try again.") from ConnectionResetError("lost")
        time.sleep(1.5 if luck < 0.25 else 0.2)
        return "done"

    @tool(timeout=1)
    def charge(payment: Payment, EXTRA):
        return act("charge", payment.job)

    @tool(idempotent=True)
    def ready(job: int):
        if job % 2 and not (HERE / f"ready-{job}").exists():
            (HERE / f"ready-{job}").touch()
            raise ToolError("Not yet.")

    @tool(timeout=1, name="SHIP")
    def ship(job: int, EXTRA):
        return act("ship", job)

    @tool(timeout=1)
    def notify(job: int, to: int, EXTRA):
        return act(f"notify-{to}", job)

    @tool(timeout=1, approval=True)
    def refund(payment: Payment, account: str = "ACCOUNT", EXTRA):
        return act("refund", payment.job, payment.reference, account)
"""
DEPLOYS = [
    {"EXTRA": "", "SHIP": "ship", "ACCOUNT": "sandbox"},
    {"EXTRA": "currency: str = 'EUR'", "SHIP": "ship", "ACCOUNT": "live"},
    {"EXTRA": "", "SHIP": "dispatch", "ACCOUNT": "live"},
]
EFFECTS = ("charge", "ship", "notify-1", "notify-2", "refund")
FORK_POINTS = [
    {"step": "charge"},
    {"step": "charge", "result": "declined"},
    {"step": "ready"},
    {"step": "ship"},
    {"step": "ship", "turn": 1, "result": "Error: no van"},
    {"step": "ship", "turn": 2},
    {"step": "notify"},
    {"step": "refund"},
]


def insist(request):
    """A model that repeats its call after any error, with its argument written another way."""
    job, results = request.messages[1]["content"].split()[-1], request.results
    if results and (results[-1] == "done" or len(results) == 3):
        return "finished"
    return call("ship", job=job if len(results) % 2 else int(job))


@dataclass
class Trial:
    project: object
    client: object
    seed: int
    runs: dict = field(default_factory=dict)
    """For each job, the handles of its family."""
    permitted: Counter = field(default_factory=Counter)
    """For each job and effect, how often a person agreed to a repeat."""
    approved_refunds: set = field(default_factory=set)
    done: Counter = field(default_factory=Counter)

    async def act_on(self, job, dice):
        """Do what an operator might to one of a job's runs. The product may refuse any of it."""
        for handle in list(self.runs[job]):
            for asked in await handle.approvals():
                with suppress(HardwonError):
                    await self._answer(job, handle, asked, dice)
        handle, choice = dice.choice(self.runs[job][-3:]), dice.random()
        with suppress(HardwonError):
            if (result := await handle.ended()) is None:
                if choice < 0.05:
                    await handle.cancel()
            elif result.status == "failed" and choice < 0.6:
                given = RetryInput(retry=handle.id)
                self.runs[job].append(await self.client.submit(given, new_execution_id(), None, self.client.project))
                self.done["resumes"] += 1
            elif choice > 0.5:
                repeat = dice.random() < 0.1
                self.permitted.update((job, effect) for effect in EFFECTS if repeat)
                self.runs[job].append(await self.client.fork(handle.id, repeat=repeat, **dice.choice(FORK_POINTS)))
                self.done["forks"] += 1

    async def _answer(self, job, handle, asked, dice):
        is_repeat = "already done" in asked.warning or "may have taken effect" in asked.warning
        self.done["repeats asked about"] += is_repeat
        if is_repeat and dice.random() < 0.7:
            await handle.reject(asked.call)
            return
        effect = f"notify-{asked.arguments['to']}" if asked.tool == "notify" else asked.tool
        self.permitted[job, effect] += is_repeat or effect == "refund"
        if effect == "refund":
            self.approved_refunds.add((asked.arguments["payment"]["reference"], asked.arguments["account"]))
        await handle.approve(asked.call)

    def broken_promises(self):
        ledger = [line.split() for line in self.project.ledger()]
        effects = Counter((int(job), effect) for job, effect, *_ in ledger)
        self.done["effects"] = len(ledger)
        twice = [
            f"job {job} had {effect} {times} times, with {self.permitted[job, effect]} repeats allowed"
            for (job, effect), times in effects.items()
            if times > (effect != "refund") + self.permitted[job, effect]
        ]
        unapproved = [
            f"job {job} had a refund that nobody approved: {details}"
            for job, effect, *details in ledger
            if effect == "refund" and tuple(details) not in self.approved_refunds
        ]
        return twice + unapproved


async def run_trial(project, model, *, jobs, rounds, seed):
    """Return what was counted, and a list of broken promises."""
    dice = random.Random(seed)
    model.script(insist)
    project.write("chains/job.yaml", CHAIN)

    async def deploy(version):
        source = TOOLS.replace("SEED", str(seed))
        for name, value in version.items():
            source = source.replace(name, value)
        project.tools(source, 'graph = false\n[retention]\nexecutions = "10s"')
        return await asyncio.to_thread(project.worker)

    version = DEPLOYS[0]
    worker = await deploy(version)
    events = [("kill", "deploy", "cleanup", "", "", "")[number % 6] for number in range(rounds)]
    dice.shuffle(events)
    async with await hardwon.connect(project.folder) as client:
        trial = Trial(project, client, seed)
        for number, event in enumerate(events):
            while len(trial.runs) < min(jobs, 2 * jobs * (number + 1) // rounds):
                job = 1000 + len(trial.runs)
                trial.runs[job] = [await client.start(str(job), chain="job")]
            actions = [trial.act_on(job, random.Random(f"{seed} {job} {number}")) for job in trial.runs]
            await asyncio.gather(*actions, *([erasing.cleanup(client)] if event == "cleanup" else []))
            await asyncio.sleep(dice.uniform(0.3, 1.5))
            if event in ("kill", "deploy"):
                worker.kill()
                if event == "deploy":
                    version = dice.choice(DEPLOYS[1:]) if version is DEPLOYS[0] else DEPLOYS[0]
                worker = await deploy(version)
            trial.done[event or "quiet rounds"] += 1
    worker.kill()
    broken = trial.broken_promises()
    return trial.done, broken


if __name__ == "__main__":
    main(run_trial, __doc__, "No effect happened twice unasked.", jobs=40, rounds=90, seed=1)
