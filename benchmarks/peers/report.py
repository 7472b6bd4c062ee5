"""A sitting's results as Markdown."""

from dataclasses import asdict
from importlib import metadata
from statistics import median

from peers.environments import versions
from peers.figures import number, spread


def markdown(table, measures, entries, sizes):
    titles = {measure.name: measure.title.format(**asdict(sizes)) for measure in measures}
    figures = [
        [titles[measure.name], *(_figure(table[measure.name].get(entry.name), measure) for entry in entries)]
        for measure in measures
    ]
    targets = [[titles[measure.name], *_target(table[measure.name], measure, entries)] for measure in measures]
    notes = [
        f"- {titles[measure.name]}, {entry.title}: {note}"
        for measure in measures
        for entry in entries
        if (note := _note(table[measure.name].get(entry.name), entry.remedies.get(measure.name)))
    ]
    setups = [[entry.title, _versions(entry), entry.setup] for entry in entries]
    parts = [
        _table(["Median (range)", *(entry.title for entry in entries)], figures),
        _table(["hardwon ÷ peer", "Target", "Ratio", "Met", "Against the best durable peer"], targets),
        "\n".join(notes),
        _table(["Contestant", "Versions", "Setup"], setups),
    ]
    return "\n\n".join(filter(None, parts))


def _table(head, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows])


def _figure(cell, measure):
    return (cell.failure or spread(cell.samples, measure.unit)) if cell else "not durable"


def _target(cells, measure, entries):
    medians = {name: median(cell.samples) for name, cell in cells.items() if not cell.failure}
    best = max if measure.more_is_better else min

    def compare(rivals):
        finishers = [entry for entry in rivals if entry.name in medians]
        if "hardwon" not in medians or not finishers:
            return None, "no figure"
        rival = best(finishers, key=lambda entry: medians[entry.name])
        ratio = medians["hardwon"] / medians[rival.name]
        return ratio, f"{number(ratio)} of {rival.title}"

    ratio, named = compare([entry for entry in entries if entry.name in measure.rivals])
    _, overall = compare([entry for entry in entries if entry.durable and entry.name != "hardwon"])
    if ratio is None or not all(name in cells for name in measure.rivals):
        met = "not judged"
    else:
        met = "yes" if best(ratio, measure.target) == ratio else "no"
    return [f"at {'least' if measure.more_is_better else 'most'} {measure.target:.3g}", named, met, overall]


def _note(cell, remedy):
    sentences = [cell and cell.note and f"{cell.note.rstrip('.')}.", remedy and f"Opt-in, not measured: {remedy}"]
    return " ".join(filter(None, sentences))


def _versions(entry):
    if entry.name == "hardwon":
        found = {name: metadata.version(name) for name in ("hardwon", "temporalio", "openai")}
    else:
        found = versions(entry.name.partition("+")[0])
    return ", ".join(f"{name} {version}" for name, version in found.items())
