PYTHON ?= python3
# PyPI's torch for Linux is the CUDA build. With no GPU, this saves gigabytes:
#   make setup TORCH_INDEX=https://download.pytorch.org/whl/cpu
TORCH_INDEX ?=
DATA ?=

BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile

.PHONY: setup demo lint pytest test test-slow

setup: .venv/.ready

.venv/.ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) $(if $(TORCH_INDEX),--index-url $(TORCH_INDEX)) $$(grep '^torch==' constraints.txt)
	$(INSTALL) --constraint constraints.txt --editable '.[dev]'
	@# pip compiles on one core. A few of the libraries' files are for other Pythons, and fail.
	$(BIN)/python -W ignore -m compileall -qq -j 0 .venv || true
	touch $@

demo: setup
	$(BIN)/python scripts/demo.py $(DATA)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# In the files' own order, the slow cluster tests start early and the workers end together.
pytest: setup
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

test: setup
	$(MAKE) --no-print-directory --jobs 2 lint pytest

test-slow: setup
	$(BIN)/pytest -m slow
