PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
NATIVE := $(shell find csrc -type f)
EMULATOR := $(wildcard tests/cuda/emulator/*)
EMULATED := build/emulated
GENSIM := build/gensim

.PHONY: setup demo test test-cuda lint format clean

setup: .venv/.built

demo: setup
	$(BIN)/metatgn train demo --epochs 12

test: setup .venv/.gensim
	$(BIN)/pytest

# The CUDA kernels on an emulator, with all native code under the address sanitizer, which also
# fills new memory with NaN. Where there is nvcc, they are compiled for real GPUs too.
test-cuda: export PATH := $(abspath $(BIN)):$(PATH)
test-cuda: setup
	cmake -GNinja -S tests/cuda -B $(EMULATED) --log-level=WARNING \
	  -DPython_EXECUTABLE=$(abspath $(BIN))/python -Dpybind11_DIR="$$(pybind11-config --cmakedir)"
	cmake --build $(EMULATED)
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
	  ASAN_OPTIONS=detect_leaks=0:malloc_fill_byte=255:max_malloc_fill_size=16777216 \
	  METATGN_EMULATED=$(EMULATED) PYTHONPATH=tests/cuda \
	  pytest -p emulation --capture=sys -q tests/cuda tests/memory

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/clang-format --dry-run --Werror $(NATIVE) $(EMULATOR)

format: setup
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	$(BIN)/clang-format -i $(NATIVE) $(EMULATOR)

clean:
	rm -rf .venv build *.egg-info metatgn/*.so

# The pinned torch goes in first, so that the package's range does not pull in another.
.venv/.torch: constraints.txt .python-version
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet -c constraints.txt torch
	touch $@

.venv/.built: .venv/.torch pyproject.toml setup.py CMakeLists.txt $(NATIVE)
	$(BIN)/pip install --quiet -c constraints.txt --editable '.[dev]'
	touch $@

# For the tests of CTDNE. The C files in gensim's source archive are too old for Python 3.14, so
# Cython makes them again. The archive lacks the source of one, which word2vec does not use.
.venv/.gensim: .venv/.torch
	rm -rf $(GENSIM)
	$(BIN)/pip download --quiet --no-deps --no-binary gensim --dest $(GENSIM) gensim==4.4.0
	tar -xf $(GENSIM)/*.tar.gz -C $(GENSIM) --strip-components=1 --exclude='*.c' --exclude='*.cpp'
	echo 'FastSS = editdist = None' >$(GENSIM)/gensim/similarities/fastss.pyx
	CFLAGS=-O0 CXXFLAGS=-O0 $(BIN)/pip install --quiet ./$(GENSIM)
	touch $@
