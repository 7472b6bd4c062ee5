"""The `hardwon` command. `main.py` lists the commands and the module of each.

`hardwon --help` imports every command's module, so those modules import anything slow (Temporal, Pydantic, asyncio and
most of hardwon) inside their functions.
"""
