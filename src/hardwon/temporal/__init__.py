"""Starting a run's workflow in Temporal, and finding it again."""
