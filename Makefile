PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraint constraints.txt

.PHONY: install demo test lint coverage constraints system-packages bench clean
.DEFAULT_GOAL := install

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "lastlap needs Python 3.11 or later: make PYTHON=/path/to/python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

.venv/.base: setup.cfg constraints.txt | $(BIN)/uv
	$(UV) --editable .
	@touch $@

.venv/.all: setup.cfg constraints.txt | $(BIN)/uv
	$(UV) --editable '.[train,dask,test]'
	@$(BIN)/python -m compileall -q src daemon plugin training
	@touch $@ .venv/.base

install: .venv/.all

demo: .venv/.base
	@$(BIN)/lastlap demo

system-packages:
	@tests/packages/install.sh

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/mkdocs build

# The live tests mostly wait on a scheduler's clock, so they get many workers and a turn of their own.
test: system-packages lint
	$(BIN)/pytest -q -n 3 --dist worksteal -m 'not live'
	$(BIN)/pytest -q -n 8 --dist loadfile -m live

# Which lines the tests run, but for the live and footprint ones. The full report is htmlcov/index.html.
coverage: system-packages install
	$(BIN)/pytest -q -n 3 --dist worksteal -m 'not live and not footprint' \
	    --cov --cov-report=term --cov-report=html

# Pins the newest release of every package that the other targets install.
constraints: | $(BIN)/uv
	$(BIN)/uv pip compile --quiet setup.cfg --extra train --extra dask --extra test --upgrade \
	    --universal --python-version 3.11 --no-annotate --no-header --output-file constraints.txt

clean:
	rm -rf .venv build dist htmlcov src/*.egg-info .mypy_cache .ruff_cache .pytest_cache .import_linter_cache

include $(wildcard make/*.mk)
