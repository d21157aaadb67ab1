# Each target does its own set-up. Another interpreter gets its own environment: make test PYTHON=python3.13
PYTHON ?= python3
VENV := $(if $(filter python3,$(PYTHON)),.venv,.venv-$(notdir $(PYTHON)))
BIN := $(VENV)/bin

.PHONY: demo test test-slow lint

demo: $(VENV)/.library
	$(BIN)/python -m experiments.demo

test: $(VENV)/.development
	$(BIN)/pytest -n 2 --dist loadfile -m "not slow"

test-slow: $(VENV)/.development
	$(BIN)/pytest -n 2 -m slow

lint: $(VENV)/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/.library: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

# PyTorch is several gigabytes, so only the oldest supported Python installs it. Elsewhere its tests skip.
$(VENV)/.development: $(VENV)/.library
	$(BIN)/pip install --quiet --editable ".[dev]" "torch==2.13.0; python_version < '3.12'"
	touch $@
