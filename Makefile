PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint bench

install: .venv/base

demo: .venv/base
	$(BIN)/python examples/demo.py

test: .venv/dev
	$(BIN)/python -m pytest -n auto $(ARGS)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# For your own images or a GPU: make bench ARGS="--folder raw --device cuda"
bench: .venv/dev
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable .
	touch $@

.venv/dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable '.[dev]'
	touch $@ .venv/base
