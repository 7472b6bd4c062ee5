"""Learns lessons from the failures of runs, and gives them to later runs.

Writing lessons: `extract` finds a step's failures and cures, `clusters` groups them, `lessons` words them, `redaction`
words them without values, and `projection` stores them. `rewrite` lets a model reword them, and `curation` a person.

Choosing lessons: `recall` finds and scores candidates through `index`, and `lesson_selection` picks among them.
`step_lessons` has the rules for follow-ups, forks and failed calls. `quoting` decides how much of a lesson a run may
see, and `copy_guard` stops a model from reusing the values in one.

A cure is the calls that worked after an error. An approach is the sequence of tools that completed a step.
"""
