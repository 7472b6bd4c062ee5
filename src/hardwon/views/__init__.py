"""Read-only views of runs, shared by the CLI, its `--json` output and the dashboard."""
