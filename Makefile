PYTHON ?= python3
VENV ?= .venv
PINS ?=
PYTEST_ARGS ?=

NATIVE := $(shell find jboost/_kernels/native -type f)

.PHONY: demo test lint benchmark

demo: $(VENV)/installed
	$(VENV)/bin/python examples/quickstart.py

test: $(VENV)/installed
	$(VENV)/bin/python -m pytest -n auto --dist loadfile $(PYTEST_ARGS)

lint: $(VENV)/installed
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

benchmark: $(VENV)/installed
	$(VENV)/bin/python -m benchmarks cpu

$(VENV)/installed: pyproject.toml CMakeLists.txt $(NATIVE)
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --no-compile --editable ".[dev]" $(PINS)
	touch $@
