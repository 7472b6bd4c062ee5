"""Copies an example into a scratch project."""

import os
import re
import shutil
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def adopt(project, name):
    shutil.copytree(EXAMPLES / name, project.folder, dirs_exist_ok=True)
    settings = project.folder / "hardwon.toml"
    settings.write_text(re.sub(r'project = ".*"', f'project = "{project.name}"', settings.read_text()))
    project.env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
