PYTHON ?= python3
export SEED ?= 1
BIN := .venv/bin
UV_INSTALL := $(BIN)/uv pip install --quiet
# More workers than a small machine has cores, since many tests mostly wait.
PYTEST := $(BIN)/pytest --numprocesses 4 --dist loadgroup

# Without cached bytecode, every command takes twice as long to start.
unexport PYTHONDONTWRITEBYTECODE
export GRPC_VERBOSITY ?= ERROR
# These restart PostgreSQL during gRPC calls. As root that forks, and gRPC's handlers crash the child.
long campaign: export GRPC_ENABLE_FORK_SUPPORT := 0

.PHONY: setup demo test long campaign mutants bench lint tables picture lock clean

setup: .tools/.installed

demo: setup
	@$(BIN)/python -m tools.demo

test: .venv/.installed
	@$(MAKE) --no-print-directory --jobs 2 lint setup
	$(PYTEST) -m "not long"

long: setup
	$(PYTEST) -m long

campaign: setup
	$(BIN)/python -m tests.faults.campaign --seed $(SEED)

mutants: setup
	$(BIN)/python -m tests.faults.mutants

# The peers get an environment of their own, unpinned, since one needs an older FastAPI.
bench: setup
	@$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .tools/bench
	@$(UV_INSTALL) --python .tools/bench --editable ".[cli]" --group bench
	.tools/bench/bin/python -m bench $(ONLY)

lint: .venv/.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

tables: setup
	$(BIN)/python -m tools.module_tables

picture: setup
	$(BIN)/python -m tools.picture

lock: .venv/.installed
	$(BIN)/uv pip compile pyproject.toml --quiet --all-extras --group dev --universal \
		--python-version 3.11 --no-header --no-annotate --output-file constraints.txt

clean:
	rm -rf .venv .tools dist

.venv/.installed: pyproject.toml constraints.txt
	@echo "Installing Python packages into .venv"
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "site-sync needs Python 3.11+; try make PYTHON=python3.11")'
	@test -x $(BIN)/uv || { $(PYTHON) -m venv .venv && $(BIN)/pip install --quiet uv==0.14.0; }
	@$(UV_INSTALL) --python .venv --constraints constraints.txt --editable ".[cli,policy]" --group dev
	@touch $@

.tools/.installed: .venv/.installed tools/toolchain.py
	@echo "Installing Terraform, OpenTofu, the Google provider, linters and PostgreSQL into .tools"
	@$(BIN)/python -m tools.toolchain
	@touch $@
