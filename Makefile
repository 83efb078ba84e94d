# `make lab` and `make test` build .venv first. To choose its Python: make test PYTHON=python3.11
# They add libtpu, the TPU compiler, if they can. LIBTPU=required insists, and LIBTPU=no does not try.
VENV ?= .venv
PYTHON ?= $(shell python3 tools/find_python.py)
BIN := $(VENV)/bin
PINS ?= --constraint constraints.txt
INSTALLED := $(VENV)/.ready
ifeq ($(LIBTPU),)
READY := $(VENV)/.tried-libtpu
else ifeq ($(LIBTPU),required)
READY := require-libtpu
else ifeq ($(LIBTPU),no)
READY := $(INSTALLED)
else
$(error LIBTPU is '$(LIBTPU)'; pass LIBTPU=required or LIBTPU=no, or leave it out)
endif
MAKEFLAGS += --no-print-directory
PYTEST = $(BIN)/python -m pytest -p tools.not_run_plugin -p tools.sockets_plugin
# With huge pages, the large arrays of the lessons cost far fewer page faults on Linux.
SUITE = JAX_PLATFORMS=cpu GLIBC_TUNABLES=glibc.malloc.hugetlb=1 $(PYTEST) \
	-p tools.record_plugin -p tools.edits_plugin -q --nbval \
	-n 2 --dist loadfile --no-loadscope-reorder --durations 10
WHICH = $(if $(filter test-all,$(MAKECMDGOALS)),--verify-index,-m "not slow")
HAS_COMPILER = $(BIN)/python -c 'from flashlib import measure; exit(not measure.has_compiler())'

.PHONY: lab progress site test test-all lint mosaic modules lessons exercises record require-libtpu
.PHONY: test-oldest test-newest test-no-libtpu test-chips test-hosts test-installs test-release

lab: $(READY)
	$(BIN)/flashlib lab

progress: $(READY)
	@$(BIN)/flashlib progress || test $$? = 1  # 1 says only that some are left

# SOLUTIONS=no leaves them out. FRAMES=03,05 or FRAMES=none leaves the other widgets as stills.
SOLUTIONS ?= yes
FRAMES ?= all
site: $(INSTALLED)
	$(if $(filter yes no,$(SOLUTIONS)),,$(error SOLUTIONS is '$(SOLUTIONS)'; pass yes or no))
	$(BIN)/python -m tools.site site --frames "$(FRAMES)" $(if $(filter no,$(SOLUTIONS)),--no-solutions)

# With the compiler, the notebooks also run as a machine without it gets them. The solutions are
# short, so with them last both workers end together.
test: $(READY)
	@$(BIN)/python -m compileall -q flashlib tools
	@if $(HAS_COMPILER); then FLASHLIB_COMPILER=off $(SUITE) $(WHICH) notebooks workshops solutions; fi
	$(SUITE) $(WHICH) notebooks workshops tests solutions

# It is `test` with nothing left out, so that no notebook runs twice.
test-all: test
	@:

test-oldest:
	$(MAKE) test-all VENV=.venv-oldest PYTHON="$$(python3 tools/find_python.py 3.11)"

# With no pins, and made anew each time, so that a new release of anything shows.
test-newest:
	rm -rf .venv-newest
	$(MAKE) test-all VENV=.venv-newest PINS=

test-no-libtpu:
	$(MAKE) test-all VENV=.venv-no-libtpu LIBTPU=no

test-chips: $(READY)
	$(PYTEST) -q -n 2 rehearsals/test_chips.py

test-hosts test-installs test-release: test-%: $(READY)
	$(PYTEST) -v rehearsals/test_$*.py

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# SEEDS=400 draws more calls of flashlib.attention. ONLY=ring keeps the calls with that in their name.
SEEDS ?= 32
MOSAIC_VENV ?= .venv-mosaic
mosaic: $(READY) $(MOSAIC_VENV)/.ready
	JAX_PLATFORMS=cpu $(BIN)/python -m tests.mosaic $(MOSAIC_VENV)/bin/python --seeds $(SEEDS) --only "$(ONLY)"

modules: $(READY)
	$(BIN)/python -m tools.modules

lessons: $(READY)
	$(BIN)/python -m tools.lessons $(ONLY)
	$(BIN)/python -m tools.exercises

exercises: $(READY)
	$(BIN)/python -m tools.exercises

record: $(READY)
	$(BIN)/python -m tools.record $(ONLY)

$(BIN)/pip:
	@python="$(PYTHON)"; test -n "$$python" && echo "$$python -m venv $(VENV)" && "$$python" -m venv $(VENV)

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/python -m pip install --quiet $(PINS) --editable ".[dev,models]"
	@touch $@

# This jaxlib still holds Mosaic's open passes. Of all that it asks for, they need only NumPy.
$(MOSAIC_VENV)/.ready: | $(INSTALLED)
	$(BIN)/python -m venv $(MOSAIC_VENV)
	$(MOSAIC_VENV)/bin/python -m pip install --quiet $(PINS) numpy
	$(MOSAIC_VENV)/bin/python -m pip install --quiet --no-deps jaxlib==0.8.1
	@touch $@

$(VENV)/.tried-libtpu: $(INSTALLED)
	@$(BIN)/python -m tools.add_libtpu $(PINS)
	@touch $@

require-libtpu: $(INSTALLED)
	@$(BIN)/python -m tools.add_libtpu --required $(PINS)
