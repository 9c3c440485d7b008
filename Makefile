# Each target sets up what it needs in $(VENV). The machine needs Python 3.11+ and a C++17 compiler.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CYTHON := $(shell find include trtcy -name '*.pyx' -o -name '*.pxd')
PARALLEL := -n auto --maxprocesses 8 --dist worksteal
PYTEST := $(BIN)/python -m pytest $(PARALLEL)
THREADED := thread or soak or heartbeat or beside or test_pipeline or test_readback
# MODEL may name a local copy of Xenova/all-MiniLM-L6-v2.
FOLDER := $(if $(MODEL),"$(MODEL)")
BENCHMARKS := scaling footprint context copies pipeline metadata memory soak limits training steps compiling zoo \
	fallback shapes engines decoding sessions
# The real lean libraries that `make lean` opens.
LEAN := 10.16.1.11 11.1.0.106 11.4.0.106
# The TensorRT-RTX that `make newest` builds with. The default install stays on one that runs on Hopper.
NEWEST := 1.7.1.116
export PATH := $(abspath $(BIN)):$(PATH)

.PHONY: demo test newest release lean standins lowest packages wheel sanitize asan tsan lint bench install

demo: install $(VENV)/extra-demo
	$(BIN)/python examples/demo.py $(FOLDER)

# On a GPU, the tests get their device arrays from torch.
test: install $(VENV)/extra-test $(if $(shell command -v nvidia-smi),$(VENV)/extra-torch)
	$(PYTEST)
	$(PYTEST) --standins=rtx1.6 --stride 3

newest: install $(VENV)/extra-test $(VENV)/rtx/$(NEWEST)
	TRTCY_RTX=$(NEWEST) TRTCY_LIBRARY=$(abspath $(VENV)/rtx/$(NEWEST))/tensorrt_rtx_libs \
		CUDA_VISIBLE_DEVICES= $(PYTEST) tests/host/test_settings.py tests/host/test_builder.py

# What .ci/run leaves out. Run it before a release, and after a change to the ABI, the locks or
# the packaging.
release: lean standins lowest packages wheel tsan

lean: install $(VENV)/extra-test $(LEAN:%=$(VENV)/lean/%)
	TRTCY_LEAN=$(abspath $(VENV)/lean) $(PYTEST) tests/host/test_lean.py

standins: install $(VENV)/extra-test
	$(PYTEST) --standins=rtx1.6 --isolate
	$(PYTEST) --standins=10.0 --stride 5
	$(PYTEST) --standins=10.16 tests/device/test_settings.py
	$(PYTEST) --standins=11.1 --stride 7

# The extensions are those in the checkout.
lowest: export PYTHONPATH := $(CURDIR)
lowest: install $(VENV)/lowest/installed
	$(VENV)/lowest/bin/python -m pytest $(PARALLEL) tests/host
	$(VENV)/lowest/bin/python -m pytest $(PARALLEL) --standins=rtx1.6 --stride 29

packages: install $(VENV)/extra-test
	.ci/packages

# For this Python, and for systems whose C library is no older than this one's.
wheel: $(VENV)/extra-wheel
	rm -rf build/wheel
	$(BIN)/python -m build --outdir build/wheel
	$(BIN)/auditwheel repair --wheel-dir dist build/wheel/*.whl

sanitize: asan tsan

asan: install $(VENV)/extra-test
	.ci/sanitize address $(PARALLEL) --standins --stride 29

tsan: install $(VENV)/extra-test
	.ci/sanitize thread $(PARALLEL) --standins -k "$(THREADED)"

# stubtest imports every module.
lint: install $(VENV)/extra-lint $(VENV)/extra-torch $(VENV)/extra-jax $(VENV)/extra-html
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	@echo cython-lint; $(BIN)/cython-lint $(CYTHON) $(wildcard benchmarks/*.pyx)
	$(BIN)/mypy
	$(BIN)/stubtest trtcy --mypy-config-file pyproject.toml --allowlist .ci/stubtest-allowlist

# A missed target fails it, once every benchmark has run.
bench: install $(VENV)/extra-bench $(VENV)/extra-demo $(VENV)/extra-torch
	@mkdir -p build
	@status=0; run() { echo "benchmarks.$$*"; $(BIN)/python -m "benchmarks.$$@" || status=1; }; \
	run call --json build/call.json $(FOLDER); \
	run chart build/call.json build/call.svg; \
	run startup $(FOLDER); \
	run serving $(FOLDER); \
	run checking $(FOLDER); \
	for name in $(BENCHMARKS); do run $$name; done; \
	exit $$status

install: $(VENV)/compiled

# pip would compile every extension anew, in a folder that it then deletes.
$(VENV)/installed: pyproject.toml
	@echo "Installing trtcy into $(VENV); compiling takes a few minutes"
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --upgrade pip setuptools Cython
	$(BIN)/pip install --quiet 'numpy>=2'
	TRTCY_SKIP_EXTENSIONS=1 $(BIN)/pip install --quiet --no-build-isolation --editable .
	@touch $@

$(VENV)/compiled: setup.py $(CYTHON) $(wildcard include/trtcy/*.hpp) $(VENV)/installed
	$(BIN)/python setup.py --quiet build_ext --inplace
	@touch $@

$(VENV)/lean/%: | $(VENV)/installed
	$(BIN)/pip install --quiet --no-deps --only-binary :all: --target $@ tensorrt-lean-cu12-libs==$*

$(VENV)/rtx/%: | $(VENV)/installed
	$(BIN)/pip install --quiet --no-deps --only-binary :all: --target $@ tensorrt-rtx-cu12-libs==$*

# Each dependency at the lowest version that pyproject.toml allows.
$(VENV)/lowest/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	@$(@D)/bin/python -c "import tomllib; project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
		print(*(each.replace('>=', '==') for each in project['dependencies']), \
		*project['optional-dependencies']['test'], 'setuptools', sep='\n')" > $@.txt
	$(@D)/bin/pip install --quiet --requirement $@.txt
	@touch $@

# The packages of one extra, without compiling trtcy again.
$(VENV)/extra-%: $(VENV)/installed
	@$(BIN)/python -c "import tomllib; project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
		print(*project['optional-dependencies']['$*'], sep='\n')" > $@.txt
	$(BIN)/pip install --quiet --requirement $@.txt
	@touch $@
