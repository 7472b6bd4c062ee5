"""`make demo`: run one chain on a real model, then draw its run tree."""

import json
import subprocess
import sys

from hardwon.settings.loading import load_settings

REQUEST = "What is 1234 * 5678?"
HARDWON = [sys.executable, "-m", "hardwon"]

environment = load_settings().env
own_model = any(name in environment for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "ANTHROPIC_API_KEY"))
print("A first run downloads Temporal, Neo4j and an embedding model (225 MB), and Java if it is missing (250 MB).")
if not own_model:
    print("No API key is set, so it also downloads a small local model (5.1 GB, and 1.5 GB once installed).")
options = [] if own_model else ["--model", "local"]

print(f'\n$ hardwon run "{REQUEST}"', *options, flush=True)
run = subprocess.run([*HARDWON, "run", REQUEST, *options, "--json"], stdout=subprocess.PIPE)
if run.stdout:
    result = json.loads(run.stdout)
    print(f"{result['answer'] or ''}\n\n$ hardwon show {result['id']}", flush=True)
    subprocess.run([*HARDWON, "show", result["id"]])
    print("\nThe servers are still running. Stop them with: .venv/bin/hardwon down")
sys.exit(run.returncode)
