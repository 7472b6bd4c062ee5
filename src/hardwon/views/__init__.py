"""A run as people see it. The CLI, `--json` and the dashboard all read these."""
