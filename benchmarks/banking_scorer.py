"""The scorer of Banking77. benchmarks/learning.py copies this into its project, beside labels.json."""

import json
import re
from pathlib import Path


def words(text):
    return " ".join(re.findall(r"[a-z0-9]+", text.lower()))


def right_label(answer, case):
    """Pass an answer that names the expected label and no other, whatever its letter case, quotes or spacing."""
    labels = map(words, json.loads(Path(__file__).with_name("labels.json").read_text()))
    named = {label for label in labels if f" {label} " in f" {words(answer)} "}
    longest = {label for label in named if not any(label in other for other in named - {label})}
    return 1 if longest == {words(case.expected)} else (0, "The label is wrong.")
