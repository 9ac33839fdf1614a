PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LAYERS := sqe device_model driver dispatch fuzz

.PHONY: benchmark demo test lint typing-links

# The C core compiles against declarations that sqe/ generates.
$(VENV)/installed: pyproject.toml setup.py $(wildcard device_model/core/*.* sqe/*.py)
	test -d $(VENV) || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[dev]"
	touch $@

demo: $(VENV)/installed
	@$(BIN)/python examples/put_through_ring.py
	@printf '\nMoE dispatch of real Granite tokens, by the full-mesh kernel:\n\n'
	@$(BIN)/sqe-dispatch examples/data/granite-layer12.npz
	@printf '\nThe same tokens, each through an SQE and a doorbell:\n\n'
	@$(BIN)/sqe-dispatch examples/data/granite-layer12.npz --comm-alg sdma_only

test: $(VENV)/installed
	$(BIN)/pytest

benchmark: $(VENV)/installed
	@$(BIN)/python benchmarks/run.py

lint: $(VENV)/installed typing-links
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# mypy cannot follow setuptools' package-dir, so it reads the five folders through links.
typing-links:
	mkdir -p build/typing/sqekit
	touch build/typing/sqekit/__init__.py
	for layer in $(LAYERS); do ln -sfn ../../../$$layer build/typing/sqekit/$$layer; done
