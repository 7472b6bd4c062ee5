PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo install test test-fast test-ollama test-large lint format chaos histories fixtures conformance bench-apis bench-durability bench-threads bench-python-chains bench-recall bench-learning bench-eval bench-batch bench-recovery bench bench-alone bench-waiting bench-ui bench-wide

demo: .venv/installed
	@$(BIN)/python examples/demo.py

install: .venv/installed-dev

test: lint
	$(BIN)/pytest --numprocesses 3 --dist loadfile

test-fast: install
	$(BIN)/pytest --numprocesses 2 -m 'not server and not ollama and not large'

test-ollama: install
	$(BIN)/pytest -m ollama

test-large: install
	$(BIN)/pytest -m large

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

chaos: install
	PYTHONPATH=tests $(BIN)/python -m support.chaos $(ARGS)
	PYTHONPATH=tests $(BIN)/python -m support.side_effects $(ARGS)
	PYTHONPATH=tests $(BIN)/python -m support.thread_chaos $(ARGS)

histories: install
	PYTHONPATH=tests $(BIN)/python -m support.record_histories $(NAME)

fixtures: install
	PYTHONPATH=tests $(BIN)/python -m support.releases.record $(NAME)

bench-threads: install
	PYTHONPATH=tests $(BIN)/python benchmarks/long_thread.py $(ARGS)

bench-python-chains: install
	PYTHONPATH=tests $(BIN)/python benchmarks/python_chains.py $(ARGS)

bench-durability: install
	PYTHONPATH=tests $(BIN)/python benchmarks/durability.py $(ARGS)

DATA ?= data

conformance: install
	$(BIN)/python benchmarks/conformance.py --data $(DATA)

bench-apis: install
	PYTHONPATH=tests $(BIN)/python benchmarks/apis.py $(ARGS)

bench-recall: install
	PYTHONPATH=tests $(BIN)/python benchmarks/recall.py --data $(DATA) $(ARGS)

bench-learning: install
	PYTHONPATH=tests $(BIN)/python benchmarks/learning.py --data $(DATA) $(ARGS)

bench-eval: install
	PYTHONPATH=tests $(BIN)/python benchmarks/evals.py --data $(DATA) $(ARGS)

bench-batch: install
	PYTHONPATH=tests $(BIN)/python benchmarks/batch.py $(ARGS)

bench-recovery: install
	PYTHONPATH=tests $(BIN)/python benchmarks/recovery.py $(ARGS)

bench: install
	PYTHONPATH=tests:benchmarks $(BIN)/python -m peers $(ARGS)

bench-wide: install
	PYTHONPATH=tests:benchmarks $(BIN)/python -m wide $(ARGS)

bench-alone: install
	PYTHONPATH=tests $(BIN)/python benchmarks/alone.py $(ARGS)

bench-waiting: install
	PYTHONPATH=tests $(BIN)/python benchmarks/waiting.py $(ARGS)

bench-ui: install
	PYTHONPATH=tests $(BIN)/python benchmarks/dashboard.py $(ARGS)

.venv/installed: pyproject.toml constraints.txt
	@echo "Installing hardwon and its Python packages into .venv (about 100 MB)."
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	@touch $@

.venv/installed-dev: .venv/installed
	@$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@
