PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-unit lint docs results setup

demo: $(VENV)/.runtime build/demo.duckdb
	$(BIN)/gengap demo --db build/demo.duckdb

# The demo writes to a copy, so that the checkout stays clean.
build/demo.duckdb: results.duckdb
	mkdir -p build
	cp $< $@

test: setup
	$(BIN)/pytest --numprocesses 2 --dist worksteal

test-unit: setup
	$(BIN)/pytest --numprocesses 2 --dist worksteal tests/unit

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PYTHONPATH=.typing $(BIN)/lint-imports
	$(BIN)/mypy

docs: setup
	$(BIN)/python docs/build_api_reference.py

WEIGHTLESS := wild zoo lab-extended cifake hidden-channel
WHOLE := wild/scout/all cifake/tracer/sd14
STUDIES := zoo lab-extended cifake faces attribution hidden-channel lab demo wild benchmark
FULL := build/full.duckdb

results: setup
	set -e; for study in $(STUDIES); do $(BIN)/gengap run $$study --replace --db $(FULL); done
	rm -f build/results.duckdb
	$(BIN)/gengap share --db $(FULL) --out build/results.duckdb --keep-pixels demo \
		$(WEIGHTLESS:%=--drop-weights %) $(WHOLE:%=--keep-whole %)
	mv build/results.duckdb results.duckdb

setup: $(VENV)/.development

# Most modules of the libraries are never imported, so each is compiled on first use instead.
$(VENV)/.runtime: requirements.txt pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --no-compile -r requirements.txt
	touch $@

$(VENV)/.development: requirements.txt requirements-dev.txt pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --no-compile --quiet -r requirements-dev.txt
	touch $(VENV)/.runtime $@
