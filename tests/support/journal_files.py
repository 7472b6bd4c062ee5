"""Reading and damaging a run's folder in the journal, without the product's help."""

LOG = "steps.log"


def logged(data):
    """Return the entries in a log's bytes, by name."""
    lines = (line.split(b" ", 2) for line in reversed(data.split(b"\n")[:-1]) if not line.endswith(b"\x18"))
    return {name.decode(): entry for name, _, entry in lines}


def entries(folder):
    """Return a run's entries and blobs by name, or nothing if it has not begun."""
    files = {path.name: path.read_bytes() for path in folder.glob("*")}
    return logged(files.pop(LOG, b"")) | files


def lose(folder, *names):
    """Take some entries out of a run."""
    lines = (folder / LOG).read_bytes().splitlines(keepends=True)
    (folder / LOG).write_bytes(b"".join(line for line in lines if line.partition(b" ")[0].decode() not in names))
    for name in names:
        (folder / name).unlink(missing_ok=True)


def write_as_files(folder, stored):
    """Replace a run's entries, and give each a file as release 0.1 did."""
    (folder / LOG).unlink(missing_ok=True)
    for name, data in stored.items():
        (folder / name).write_bytes(data)
