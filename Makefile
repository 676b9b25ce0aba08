PYTHON ?= python3
BIN := .venv/bin

.PHONY: test lint demo bench format

test: lint
	$(BIN)/pytest -n 3 $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

demo: .venv/.base
	$(BIN)/celery-inbox demo $(ARGS)

bench: .venv/.bench
	.venv/bench/bin/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet -c constraints.txt -e .
	touch $@

# Apart, because PgQueuer and BullMQ need different versions of one library.
.venv/.bench: pyproject.toml constraints.txt | $(BIN)/python
	$(PYTHON) -m venv .venv/bench
	.venv/bench/bin/pip install --quiet -c constraints.txt -e '.[bench]'
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@
