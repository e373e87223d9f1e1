PYTHON ?= python3
BIN := .venv/bin
INSTALL ?= $(BIN)/pip install

.PHONY: demo test lint bench reference lock

demo: .venv/installed
	test -f demo/recipe.yaml || $(BIN)/dj-assets init demo
	$(BIN)/dj-assets run demo/recipe.yaml

test: .venv/installed-dev
	$(BIN)/pytest $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-dev
	$(BIN)/python -m dj_tests.benchmarks $(ARGS)

reference: .venv/installed
	$(BIN)/python -m dj_tests.reference

# Pins what .venv holds. Local version labels go, so that torch's pin takes the CPU build or the CUDA one.
lock:
	$(BIN)/pip freeze --exclude-editable | sed 's/+[a-z0-9.]*$$//' > constraints.txt

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --quiet --constraint constraints.txt --editable .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --quiet --constraint constraints.txt --editable '.[dev]'
	touch .venv/installed $@
