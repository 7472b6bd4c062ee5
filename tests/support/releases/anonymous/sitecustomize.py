"""Keeps this machine's name and paths out of what a process stores, so that no record needs editing afterwards.

Python imports this at start-up when its folder is on PYTHONPATH.
"""

import socket
import sys
import traceback
from pathlib import Path

_format_frame = traceback.StackSummary.format_frame_summary


def _format_frame_without_folder(self, frame, **options):
    text = _format_frame(self, frame, **options)
    for folder in sorted([*filter(None, sys.path), str(Path.cwd())], key=len, reverse=True):
        text = text.replace(f'File "{folder}/', 'File "')
    return text


traceback.StackSummary.format_frame_summary = _format_frame_without_folder
socket.gethostname = lambda: "anonymous"
