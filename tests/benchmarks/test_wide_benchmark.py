"""`make bench-wide` at a tiny size. The benchmark checks the outcome of each row itself."""

from support.benchmarks import run_benchmark


def rows(project, options):
    lines = run_benchmark(project, f"wide --smoke --keep kept.jsonl {options}").splitlines()
    return [tuple(line.strip("| ").split(" | ")) for line in lines[4:]]


def test_every_feature_is_timed_and_a_later_command_goes_on_from_the_kept_rows(project):
    first = rows(project, "--journals folder --interfaces sdk temporal dashboard")
    assert len({row[0] for row in first}) == 15
    assert {row[1] for row in first} == {"SDK", "Temporal client", "dashboard"}

    forget, *kept = rows(project, "--journals folder --features forget read-thread")
    assert forget[:4] == ("forget", "CLI", "folder", "1 runs")
    assert kept == [row for row in first if row[0] == "read-thread"]


def test_the_s3_journal_is_slowed(project):
    [row] = rows(project, "--journals s3 --features read-thread --interfaces sdk")
    assert row[:3] == ("read-thread", "SDK", "S3") and float(row[4].removesuffix(" s")) >= 0.03
