# Each target but those for the GPU sets up all that it needs, in .venv.

PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet

# The newest major version of CUDA that the driver runs. It is empty without a GPU.
DRIVER_CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Z ]* Version: *\([0-9]*\).*/\1/p')
CUDA := $(if $(filter 12,$(DRIVER_CUDA)),12,13)

# Tests use an old NVRTC, so that generated code comes to need no newer one.
NVRTC_12 := nvidia-cuda-nvrtc-cu12==12.8.*
NVRTC_13 := nvidia-cuda-nvrtc==13.0.*

BUILD_INPUTS := pyproject.toml setup.py $(shell find cutile adapters -name '*.pyx' -o -name '*.pxi')

.PHONY: demo test gpu-check gpu-programs gpu-tests gpu-sanitize lint package-test

demo: .venv/has-demo
	$(BIN)/python examples/quickstart.py

test: .venv/has-tests
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 8 --dist worksteal $(PYTEST_FLAGS)

# All that only a GPU can show. GPU hosts often have no network, so it installs nothing: it uses .venv if there is one.
JOBS ?= $(shell nproc)
SEED ?= 0
INSTALLED_PYTHON := $(or $(wildcard $(BIN)/python),$(PYTHON))
CONFORMANCE := CUDA_TILE_CACHE_DIR=off $(INSTALLED_PYTHON) -m cutile conformance --framework torch --jobs $(JOBS) --seed $(SEED)

# Its two halves run side by side, since the tests alone leave most cores idle while they start and while they finish.
gpu-check:
	$(MAKE) --jobs 2 --output-sync --keep-going gpu-programs gpu-tests
	$(INSTALLED_PYTHON) -m pytest -q tests/gpu -m alone $(PYTEST_FLAGS)

gpu-programs:
	$(CONFORMANCE) --only special-values --cases 1000 --shrinking-seconds 10
	$(CONFORMANCE) --only integer-chains --cases 200 --shrinking-seconds 10
	$(CONFORMANCE) --seconds 30

gpu-tests:
	$(INSTALLED_PYTHON) -m pytest -q --executors gpu -k gpu -m 'not alone' --numprocesses $(JOBS) --dist worksteal $(PYTEST_FLAGS)

# The tests of products under a tool of compute-sanitizer.
TOOL ?= memcheck
PRODUCT_TESTS := $(patsubst %,tests/backends/cuda/test_%.py,matmul attention product_spellings ported_products) tests/gallery/test_products.py

gpu-sanitize:
	compute-sanitizer --tool $(TOOL) --report-api-errors no --error-exitcode 1 \
		$(INSTALLED_PYTHON) -m pytest -q --executors gpu -k gpu --numprocesses $(JOBS) --dist worksteal $(PRODUCT_TESTS) $(PYTEST_FLAGS)

lint: .venv/has-tests
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports
	$(BIN)/mypy

package-test:
	PYTHON=$(PYTHON) tests/check_package.sh

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-demo: $(BUILD_INPUTS) | $(BIN)/python
	$(INSTALL) --editable $(if $(DRIVER_CUDA),'.[cu$(CUDA)]' cupy-cuda$(CUDA)x,.)
	touch $@

.venv/has-tests: $(BUILD_INPUTS) | $(BIN)/python
	$(INSTALL) --editable '.[cu$(CUDA),dev,jax,testing,tileir]' '$(NVRTC_$(CUDA))' torch==2.13.0
	touch $@
