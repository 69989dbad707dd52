# Every target sets up what it needs, in .venv. To use an environment of your
# own, which has requirements-dev.txt installed, pass PYTHON=/path/to/python.

BASE_PYTHON ?= python3
VENV_PYTHON := .venv/bin/python
ifeq ($(origin PYTHON),command line)
ENVIRONMENT :=
else
PYTHON := $(VENV_PYTHON)
ENVIRONMENT := .venv/.complete
endif

RUN := PYTHONPATH=python TF_CPP_MIN_LOG_LEVEL=2 $(PYTHON)

.PHONY: environment build demo test test-cuda test-keras-hub test-versions test-fallback test-large test-avx512 test-arm sanitize bench lint format wheel check-install clean

environment: $(ENVIRONMENT)

build: $(ENVIRONMENT)
	$(PYTHON) -m tools.build_library

demo: build
	$(RUN) examples/fused_transformer.py

# With FAMILY=masks, only that family's tests and docstrings.
test: build
	$(RUN) -m tools.suites $(FAMILY:%=--family=%) $(ARGS)

# Builds with CUDA into a copy of the package, and for a mock GPU into another.
test-cuda: $(ENVIRONMENT)
	rm -rf build/cuda build/mock_gpu && mkdir -p build/cuda build/mock_gpu
	cp -r python/tf_where build/cuda/ && cp -r python/tf_where build/mock_gpu/
	TF_WHERE_CUDA=1 $(PYTHON) -m tools.build_library build/cuda/tf_where
	TF_WHERE_CUDA=1 $(PYTHON) -m tools.build_library build/mock_gpu/tf_where tests/cuda
	$(PYTHON) -m pytest -q --override-ini="pythonpath=build/cuda ." tests/cuda $(ARGS)

# On an older Keras too, which keras-hub needs.
test-keras-hub: build
	CUDA_VISIBLE_DEVICES= $(RUN) -m tools.hub -m pytest -q --numprocesses=auto --maxprocesses=8 \
		tests/keras_hub tests/keras/test_fuse.py tests/keras/test_quantized.py $(ARGS)

test-versions: $(ENVIRONMENT)
	$(PYTHON) -m tools.versions $(ARGS)

test-fallback: build
	$(PYTHON) -m tools.versions --fallback

# Needs about 16 GiB of memory.
test-large: build
	$(RUN) -m tests.together.large

sanitize: $(ENVIRONMENT)
	$(PYTHON) -m tools.sanitize $(or $(SEEDS),600)

test-avx512: $(ENVIRONMENT)
	$(PYTHON) -m tools.sanitize --emulate avx512 $(or $(SEEDS),32)

test-arm: $(ENVIRONMENT)
	$(PYTHON) -m tools.sanitize --emulate aarch64 $(or $(SEEDS),150)

bench: build
	$(RUN) -m benchmarks $(ARGS)

lint: $(ENVIRONMENT)
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy
	$(RUN) -c "from importlinter import cli; cli.lint_imports_command()" --no-cache
	$(PYTHON) -m tools.lint_cpp

format: $(ENVIRONMENT)
	$(PYTHON) -m ruff check --fix-only --quiet
	$(PYTHON) -m ruff format
	$(PYTHON) -m tools.lint_cpp --fix

wheel: $(ENVIRONMENT)
	rm -rf dist build/lib*
	$(PYTHON) -m pip wheel --no-deps --wheel-dir dist .

check-install: wheel
	$(PYTHON) -m tools.check_install

clean:
	rm -rf build dist python/*.egg-info python/tf_where/_libtf_where.*

.venv/.complete: requirements-dev.txt requirements.txt
	$(BASE_PYTHON) -m venv .venv
	$(VENV_PYTHON) -m pip install --quiet --requirement $<
	touch $@
