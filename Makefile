# `make demo` and `make test` each set up $(VENV) first.
# They use the MPI whose mpirun is on the PATH if that works, and otherwise install MPICH into $(VENV).
PYTHON ?= python3
VENV ?= .venv
MPI ?=
export PATH := $(abspath $(VENV))/bin:$(PATH)

# Open MPI needs leave to run as root, and with more ranks than cores.
export OMPI_ALLOW_RUN_AS_ROOT = 1
export OMPI_ALLOW_RUN_AS_ROOT_CONFIRM = 1
export OMPI_MCA_rmaps_base_oversubscribe = 1
export PRTE_MCA_rmaps_default_mapping_policy = :oversubscribe

HAS_MPI = env mpirun -n 2 python -c 'from mpi4py import MPI; print(MPI.COMM_WORLD.size)' \
	2>/dev/null </dev/null | grep -q ^2

.PHONY: demo test lint

demo: $(VENV)/.has-hpcml
	env mpirun -n 2 hpcml demo

test: $(VENV)/.has-test
	$(VENV)/bin/python -m pytest $(TESTS)

lint: $(VENV)/.has-lint
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

$(VENV)/.has-hpcml: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --editable ".$(if $(MPI),[$(MPI)])"
	$(HAS_MPI) || $(VENV)/bin/pip install --quiet --editable ".[mpich]"
	touch $@

$(VENV)/.has-%: $(VENV)/.has-hpcml
	$(VENV)/bin/pip install --quiet --editable ".[$*]"
	touch $@
