PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: demo test lint fuzz benchmark docs

demo: .venv/.product
	$(BIN)/trafficfsl demo

# Bytecode and kernels are compiled first, or each of the tests' processes would do it again.
test: .venv/.dev
	$(BIN)/python -m compileall -q trafficfsl
	$(BIN)/trafficfsl demo > /dev/null
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

fuzz: .venv/.dev
	NUMBA_BOUNDSCHECK=1 $(BIN)/python -m tests.extract.fuzz 1000000 0

benchmark: .venv/.benchmark
	$(BIN)/python extract/benchmark.py $(CAPTURES)

docs: .venv/.product
	$(BIN)/python docs/write_features.py > docs/features.md

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing trafficfsl and its dependencies into .venv. This happens once, and takes a few minutes."
	@$(INSTALL) --editable .
	@touch $@

.venv/.dev .venv/.benchmark: .venv/.%: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing trafficfsl with its $* extra into .venv."
	@$(INSTALL) --editable '.[$*]'
	@touch $@
