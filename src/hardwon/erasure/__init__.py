"""Deletes runs.

`eraser` erases runs for `hardwon forget`. It relies on `related_runs` to find the runs that hold copies, on
`quotations` to remove the erased text from other runs, and on `taught` to erase feedback, examples and the lessons that
people wrote. `retention` deletes runs that have grown old.
"""
