PYTHON ?= python3
OUT ?= results
export SLIDEMETER_DATA ?= ../shared/data
export ORT_DISABLE_TELEMETRY := 1
export SLIDE MPP OUT

BIN := .venv/bin
GPU_PYTHON ?= $(if $(wildcard .venv/lib/*/site-packages/cupy),$(BIN)/python,$(PYTHON))
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
COMPILE := uv pip compile pyproject.toml --quiet --universal --python-version 3.11 --no-header --no-annotate

.PHONY: install demo test test-integration test-cuda test-long gpu-check lint docs proto triton bench model lock

install: .venv/installed

.venv/installed: pyproject.toml package-lock.json requirements/dev.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=...")'
	$(PYTHON) -m venv .venv
	$(PIP) --no-deps -r requirements/dev.txt
	$(PIP) --no-deps --no-build-isolation --editable .
	@touch $@

.venv/installed-train: .venv/installed requirements/train.txt
	$(PIP) -r requirements/train.txt
	@touch $@

.venv/installed-cuda: .venv/installed requirements/cuda.txt
	$(PIP) --no-deps -r requirements/cuda.txt
	@touch $@

# SLIDE, MPP and OUT reach the shell as variables, so that a file name stays text.
demo: install
	@slide="$$SLIDE"; \
	case "$$slide" in "~/"*) slide="$$HOME/$${slide#??}";; esac; \
	if [ -z "$$slide" ]; then \
		slide=build/synthetic.tif; \
		echo "No SLIDE= given: scoring a synthetic slide, which is drawn and not tissue."; \
		$(BIN)/python -m slidemeter.benchmark.synthetic $$slide || exit; \
	fi; \
	$(BIN)/slidemeter score --out "$$OUT" $${MPP:+--mpp "$$MPP"} -- "$$slide"

test: install
	$(BIN)/pytest -q

test-integration: .venv/installed-train build/tools/bin/grpcurl
	$(BIN)/slidemeter triton --install-only
	$(BIN)/pytest -q -m integration

test-cuda: .venv/installed-cuda
	NUMBA_ENABLE_CUDASIM=1 $(BIN)/pytest -q -m "cuda and not gpu" tests/gpu

# It installs nothing: docs/gpu.md lists what GPU_PYTHON needs.
gpu-check:
	PYTHON=$(GPU_PYTHON) sh tests/gpu/check.sh

test-long: install
	$(BIN)/pytest -q -m long

# Without micromamba, the tests look for grpcurl on the PATH.
build/tools/bin/grpcurl:
	if command -v micromamba; then micromamba create -q -y -p "$$PWD/build/tools" -c conda-forge grpcurl; fi

lint: .venv/installed-train
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

docs: install
	$(BIN)/python docs/write_api.py

proto: install
	$(BIN)/python -m grpc_tools.protoc -Iclient --python_out=client --pyi_out=client \
		--grpc_python_out=client slidemeter_client/v1/scoring.proto

triton: install
	$(BIN)/slidemeter triton

bench: install build/peers/installed
	$(BIN)/python bench/run.py --peers build/peers/bin/python

build/peers/installed: bench/peers.txt bench/peers-no-deps.txt
	$(PYTHON) -m venv build/peers
	build/peers/bin/python -m pip install --quiet --disable-pip-version-check -r bench/peers.txt
	build/peers/bin/python -m pip install --quiet --disable-pip-version-check --no-deps -r bench/peers-no-deps.txt
	@touch $@

model: .venv/installed-train
	$(BIN)/python -m recipes "$$SLIDEMETER_DATA" $(addprefix --only ,$(RECIPES))

# Needs uv. PyTorch pins its own CUDA packages, which differ between its builds.
lock:
	$(COMPILE) --group dev -o requirements/dev.txt
	$(COMPILE) --group cuda -c requirements/dev.txt -o requirements/cuda.txt
	$(COMPILE) --extra train --extra cluster --group references -c requirements/dev.txt | grep -Ev '^(nvidia-|cuda-|triton)' > requirements/train.txt
