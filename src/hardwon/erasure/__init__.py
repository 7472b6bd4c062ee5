"""Deletes runs.

`eraser` erases runs for `hardwon forget`. It relies on `holders` to find the runs that hold copies, and on `quotations`
to remove the erased text from other runs. `retention` deletes runs that have grown old.
"""
