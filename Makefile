PYTHON ?= python3
VENV ?= .venv
PYTEST_ARGS ?=

QUICK_TESTS := $(addprefix tests/,base train test_release.py data/test_binning.py data/test_tables.py io/test_save.py \
	metrics/test_metrics.py objectives/test_objectives.py sklearn/test_sklearn.py tree/test_grower.py)
NATIVE := $(shell find jboost/_kernels/native -type f)
# The tests' oracle. On Linux it depends on NCCL, 300 MB that a CPU does not need, and xgboost-cpu lacks this version.
XGBOOST := "xgboost==3.5.0; python_version >= '3.12' and sys_platform == 'linux'"

.PHONY: demo test test-quick lint docs benchmark wheel

demo: $(VENV)/installed
	$(VENV)/bin/python examples/quickstart.py

test: $(VENV)/installed
	$(VENV)/bin/python -m pytest -n auto --dist loadfile $(PYTEST_ARGS)

test-quick: $(VENV)/installed
	$(VENV)/bin/python -m pytest -n auto --dist loadfile -k "not emulated" $(QUICK_TESTS) $(PYTEST_ARGS)

lint: $(VENV)/installed
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

docs: $(VENV)/installed
	PATH="$(abspath $(VENV))/bin:$$PATH" mkdocs build

benchmark: $(VENV)/installed
	$(VENV)/bin/python -m benchmarks cpu

wheel: $(VENV)/installed
	rm -rf build/wheel
	$(VENV)/bin/python -c 'import jboost._kernels.runtime.nvrtc as nvrtc; nvrtc.write_machine_code("build/wheel/cuda")'
	JBOOST_MACHINE_CODE="$(abspath build/wheel/cuda)" $(VENV)/bin/python -m build --outdir build/wheel
	PATH="$(abspath $(VENV))/bin:$$PATH" auditwheel repair --wheel-dir dist build/wheel/*.whl

$(VENV)/installed: pyproject.toml CMakeLists.txt $(NATIVE)
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --no-compile --editable ".[dev]"
	$(VENV)/bin/python -m pip install --quiet --no-compile --no-deps $(XGBOOST)
	touch $@
