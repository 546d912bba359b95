PYTHON ?= python3
BIN := .venv/bin
NATIVE := $(shell find csrc -type f)

.PHONY: setup demo test lint format clean

setup: .venv/.built

demo: setup
	$(BIN)/metatgn train demo --epochs 12

test: setup
	$(BIN)/pytest

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(NATIVE)

format: setup
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	$(BIN)/clang-format -i $(NATIVE)

clean:
	rm -rf .venv build *.egg-info metatgn/*.so

# The pinned torch goes in first, so that the package's range does not pull in another.
.venv/.torch: constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt torch
	touch $@

.venv/.built: .venv/.torch pyproject.toml setup.py CMakeLists.txt $(NATIVE)
	$(BIN)/pip install --quiet -c constraints.txt --editable '.[dev]'
	touch $@
