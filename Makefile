PYTHON ?= python3
BIN := .venv/bin
KERNELS := $(wildcard src/shrinkpack/kernels/c/*)
GPU_TESTS := tests/kernels tests/loading tests/augment tests/standin
FUZZ_SECONDS ?= 600
SANITIZERS := -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all

.PHONY: install demo test standin lint bench gpu fuzz

install: .venv/base

demo: .venv/base
	$(BIN)/python examples/demo.py

test: .venv/dev
	$(BIN)/python -m pytest -n auto $(ARGS)

# The tests that need a GPU, on a stand-in for one. tests/standin/__init__.py describes it.
standin: .venv/dev
	$(BIN)/python -m pytest -p tests.standin.plugin -m gpu -n auto $(GPU_TESTS) $(ARGS)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run -Werror $(KERNELS) $(wildcard src/shrinkpack/kernels/cuda/*.cu* tests/standin/cuda/*)
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

# For your own images or a GPU: make bench ARGS="--folder raw --device cuda"
bench: .venv/dev
	$(BIN)/python -m benchmarks $(ARGS)

# Every test and benchmark that needs a GPU with CUDA.
gpu: .venv/dev
	$(BIN)/python -m pytest -m gpu --require-gpu -n 4 $(GPU_TESTS)
	$(BIN)/python -m benchmarks.gpu $(ARGS)
	$(BIN)/python -m benchmarks.gpu_photos $(ARGS)

# Builds the kernels apart, under AddressSanitizer and UBSan, and feeds them random input. Needs gcc and g++ on Linux.
fuzz: .venv/dev
	CC=gcc CFLAGS="-g -DLARGE_VALUES=512 -fno-wrapv $(SANITIZERS)" $(BIN)/python setup.py -q build --force --build-base build/fuzz --build-lib build/fuzz/lib
	LD_PRELOAD=$$(gcc -print-file-name=libasan.so) ASAN_OPTIONS=detect_leaks=0 PYTHONMALLOC=malloc \
		PYTHONPATH=build/fuzz/lib $(BIN)/python -m tests.kernels.fuzz $(FUZZ_SECONDS)
	$(BIN)/python -m tests.kernels.fuzz_photos $(FUZZ_SECONDS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/base: pyproject.toml setup.py $(KERNELS) | $(BIN)/python
	$(BIN)/python -m pip install --editable .
	touch $@

# s3fs takes a narrow range of botocore, and moto asks for the newest. Left to reconcile them, pip may search for hours.
.venv/dev: pyproject.toml setup.py $(KERNELS) | $(BIN)/python
	$(BIN)/python -m pip install s3fs
	$(BIN)/python -m pip install --editable '.[dev]' $$($(BIN)/python -m pip freeze | grep '^botocore==')
	touch $@ .venv/base
