# Each target sets up what it needs in its own virtual environment.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# With OLDEST_JAX=1, the tests run on exactly the lower bounds in pyproject.toml.
JAX_PINS = $(shell sed -nE 's/^ *"(jax|jaxlib)>=([0-9.]+).*/\1==\2/p' pyproject.toml)

.PHONY: demo test lint bench clean

demo: $(VENV)/.has-core
	$(BIN)/python examples/demo.py

test: $(VENV)/.has-test
	$(if $(OLDEST_JAX),$(BIN)/pip install --quiet $(JAX_PINS))
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal $(ARGS)

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# MODELS=folder times the models in it. AVX2=1 holds us, TensorFlow and OpenVINO to that width.
bench: $(VENV)/.has-bench
	$(if $(AVX2),XLA_FLAGS=--xla_cpu_max_isa=AVX2 ONEDNN_MAX_CPU_ISA=AVX2) \
	$(BIN)/python benchmarks/$(if $(MODELS),models.py $(MODELS),speed.py) $(ARGS)

clean:
	rm -rf $(VENV) build dist

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-core: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.has-lint: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[lint]'
	touch $@

# With its dependencies, tf-keras would put a second TensorFlow over tensorflow-cpu.
$(VENV)/.has-test: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[test]'
	$(BIN)/pip install --quiet --no-deps 'tf-keras>=2.22,<2.23'
	touch $@

# Without their dependencies: OpenVINO's include telemetry, and tf2jax's a second TensorFlow.
$(VENV)/.has-bench: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[bench]'
	$(BIN)/pip install --quiet --no-deps openvino tf2jax
	touch $@
