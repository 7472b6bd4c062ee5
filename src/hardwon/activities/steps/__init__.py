"""Beginning and ending steps. Each shape of step has a module here, and `lifecycle` has what all shapes share.

To add a shape:

1. Give it a name and its keys in `core/chain.py`, and a plan in `core/payloads.py`.
2. Write its module here, as a subclass of `base.StepShape`, and add it to the table in `lifecycle.py`.
3. Add the case that runs it to `_run_work` in `workflows/steps.py`.
"""

from hardwon.activities.steps import wait
from hardwon.activities.steps.lifecycle import begin, end, shape_of

__all__ = ["begin", "end", "shape_of", "wait"]
