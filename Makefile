# Each target sets up what it needs in .venv. PYTHON must be 3.14 or later.
PYTHON ?= $(shell command -v python$(shell cat .python-version) || echo python3)
BIN := .venv/bin

.PHONY: run test lint

run: .venv/.installed .venv/.kernels
	mkdir -p build
	$(BIN)/tiercel train --out build/npc.tiercel --force
	$(BIN)/tiercel rules build/npc.tiercel

test: .venv/.installed-dev .venv/.kernels
	$(BIN)/pytest --numprocesses auto --dist worksteal

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.installed-dev: .venv/.installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

# Numba notices an edit to a kernel's own file, but not to a file that the kernel calls into.
.venv/.kernels: $(shell find src -name '*.py') | .venv/.installed
	find src -name '*.nb[ic]' -delete
	touch $@
