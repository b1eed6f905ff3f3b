PYTHON ?= python3
VENV ?= .venv
PYTEST_ARGS ?=

QUICK_TESTS := $(addprefix tests/,base train test_release.py data/test_binning.py data/test_tables.py io/test_save.py \
	metrics/test_metrics.py objectives/test_objectives.py sklearn/test_sklearn.py tree/test_grower.py)
NATIVE := $(shell find jboost/_kernels/native -type f)
# The tests' oracle. On Linux it depends on NCCL, 300 MB that a CPU does not need, and xgboost-cpu lacks this version.
XGBOOST := "xgboost==3.5.0; python_version >= '3.12' and sys_platform == 'linux'"
ARM ?= build/arm
ARM_TESTS ?= -k "not emulated and not cuda" tests/kernels/test_kernels.py tests/serving/test_prepared_forest.py

.PHONY: demo test test-quick arm test-arm lint docs benchmark wheel

demo: $(VENV)/installed
	$(VENV)/bin/python examples/quickstart.py

test: $(VENV)/installed
	$(VENV)/bin/python -m pytest -n auto --dist loadfile $(PYTEST_ARGS)

test-quick: $(VENV)/installed
	$(VENV)/bin/python -m pytest -n auto --dist loadfile -k "not emulated" $(QUICK_TESTS) $(PYTEST_ARGS)

# Naming the target makes this fail where an install would go on without kernels.
arm: $(VENV)/installed
	cmake -S . -B $(ARM)/kernels -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
		-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_MODULE_LINKER_FLAGS=-Wl,--no-undefined \
		-DCMAKE_BUILD_TYPE=Release -DPython_EXECUTABLE="$(abspath $(VENV))/bin/python"
	+cmake --build $(ARM)/kernels --target jboost

# A copy of jboost gets the Arm library, and -P keeps Python from importing the checkout instead.
test-arm: arm $(ARM)/installed
	rm -rf $(ARM)/site/jboost
	cp -Rp jboost $(ARM)/site
	cp $(ARM)/kernels/libjboost.so $(ARM)/site/jboost/_kernels
	$(ARM)/python -P -m pytest $(ARM_TESTS) $(PYTEST_ARGS)
	$(ARM)/python examples/quickstart.py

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

$(ARM)/installed: pyproject.toml .ci/install-arm-python | $(VENV)/installed
	.ci/install-arm-python $(ARM) $(VENV)/bin/python
	touch $@
