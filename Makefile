PYTHON ?= python3
BIN := .venv/bin
CONDA := $(shell command -v micromamba || command -v conda)
TOOLS := kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd prometheus jaeger

.PHONY: run test lint test-node bench tools

run: .venv/runtime
	$(BIN)/sublet serve --demo

test: lint tools
	$(BIN)/pytest

lint: .venv/development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# A real kubelet in a QEMU guest; needs root.
test-node: .venv/development tools
	$(BIN)/pytest -m node tests/node

bench: .venv/development tools
	$(BIN)/python -m benchmarks $(if $(DATA),--data $(DATA))

ifneq ($(CONDA),)
tools: .tools/conda/bin/kube-apiserver
else
tools:
	@echo "Neither micromamba nor conda was found, so the tests that need a control plane will be skipped."
	@echo "Install micromamba (https://mamba.readthedocs.io) and run this again."
endif

.tools/conda/bin/kube-apiserver:
	$(CONDA) create --yes --quiet --prefix $(CURDIR)/.tools/conda --override-channels --channel conda-forge $(TOOLS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/runtime: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/development: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@ .venv/runtime
