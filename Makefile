PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --constraint constraints.txt --editable

.PHONY: run test lint format benchmark

run: .venv/.installed  ## Train on Pronounce. More flags: make run ARGS="--seed 1"
	$(BIN)/seqgym train $(ARGS)

test: .venv/.installed-extras  ## SLOW=1 adds the slow tests. ARGS=-n0 keeps to one process.
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal $(if $(SLOW),,-m "not slow") $(ARGS)

lint: .venv/.installed-extras
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.installed-extras
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

benchmark: .venv/.installed-extras  ## About half an hour, on a machine that does nothing else.
	$(BIN)/python benchmarks/startup.py
	$(BIN)/python benchmarks/vector_env.py
	$(BIN)/python benchmarks/logits_memory.py
	MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=4000000000 $(BIN)/python benchmarks/update.py

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "seqgym needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.installed: setup.cfg constraints.txt | $(BIN)/pip
	$(INSTALL) .
	@touch $@

.venv/.installed-extras: setup.cfg constraints.txt | $(BIN)/pip
	$(INSTALL) ".[dev,hf,metrics,mlflow,reasoning,trl,wandb]"
	@touch $@ .venv/.installed
