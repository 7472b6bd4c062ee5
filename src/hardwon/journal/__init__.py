"""The write-once record of each run, from which every other view is made."""
