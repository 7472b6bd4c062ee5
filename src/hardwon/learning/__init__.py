"""Learns lessons from the failures of runs and examples from feedback, and gives them to later runs.

Writing lessons: `extract` finds a step's failures and cures, `clusters` groups them, `lesson_text` words them,
`redaction` words them without values, and `projection` stores them. `rewrite` lets a model reword them.

What people teach: `feedback` judges a run, `examples` makes examples of it, `imports` reads them from a data set,
`curation` adds and edits lessons, and `withdrawal` takes things back. `teachings` stores all of that in the journal and
projects it. `gains` measures the effect.

Choosing: `recall` finds and scores candidates through `index`, and `lesson_selection` and `example_selection` pick
among them. `step_lessons` has the rules for follow-ups, forks and failed calls. `quoting` decides how much of a lesson
a run may see, and `copy_guard` keeps a tool from acting on the values in an example or a lesson.

A cure is the calls that worked after an error. An approach is the sequence of tools that completed a step.
"""
