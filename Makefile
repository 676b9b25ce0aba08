PYTHON ?= python3
BIN := .venv/bin

.PHONY: test browser lint demo bench format

test: lint browser
	$(BIN)/pytest -n 3 $(ARGS)

# The dashboard's tests drive the Chromium on PATH.
browser:
	@command -v chromium >/dev/null || command -v chromium-browser >/dev/null || { \
	    [ "$$(id -u)" = 0 ] && sudo= || sudo=sudo; \
	    command -v apt-get >/dev/null && $$sudo apt-get update -qq && \
	    $$sudo env DEBIAN_FRONTEND=noninteractive \
	        apt-get install -qq --no-install-recommends chromium; \
	} || { echo "The tests need Chromium: install it, and put chromium on PATH." >&2; exit 1; }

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
