# A thin front for CMake. `demo`, `test`, `lint` and `bench` first install what they lack.

BUILD ?= build
JOBS ?= $(shell nproc)
PREFIX ?= /usr/local
VENV := .venv
PYTHON := $(VENV)/bin/python
TORCH ?= $(shell python3 -c 'import torch; print(torch.__path__[0])' 2>/dev/null)
PACKAGES := g++ cmake pkg-config libcli11-dev nlohmann-json3-dev libxxhash-dev doctest-dev \
            libfmt-dev libisal-dev libre2-dev libssl-dev libzstd-dev zlib1g-dev \
            libjpeg-dev libsimdjson-dev libspng-dev libyaml-cpp-dev
SOURCES = $(shell find lib tools trainer tests docs -name '*.cc' -o -name '*.h')

export CKPT_BIN := $(abspath $(BUILD))/bin
export PATH := $(CKPT_BIN):$(PATH)

.PHONY: all packages tools with-torch trainer demo demo-train test sanitize fuzz check-gpu lint \
        bench install dist check-packages clean

all: $(BUILD)/CMakeCache.txt
	cmake --build $(BUILD) --parallel $(JOBS)

packages:
	@scripts/install-packages $(PACKAGES)

$(BUILD)/CMakeCache.txt: | packages
	cmake -S . -B $(BUILD) || { rm -f $@; false; }

tools: $(BUILD)/CMakeCache.txt
	cmake --build $(BUILD) --parallel $(JOBS) --target ckpt-tools

demo: tools
	@scripts/demo $(BUILD)/demo

$(PYTHON):
	@scripts/install-packages python3-venv
	python3 -m venv $(VENV)

$(VENV)/%.installed: %/requirements.txt | $(PYTHON)
	$(PYTHON) -m pip install --progress-bar off -r $<
	touch $@

# From here on, `make` builds ckpt-train and ckpt::torch too, against the PyTorch that the tests use.
with-torch: $(BUILD)/CMakeCache.txt $(VENV)/tests.installed
	cmake -S . -B $(BUILD) -DLibTorch_ROOT=$(abspath $(VENV))/lib/$$(ls $(VENV)/lib)/site-packages/torch

# The same against the user's own: the PyTorch of the active environment, or TORCH=FOLDER.
trainer: $(BUILD)/CMakeCache.txt
	@test -n '$(TORCH)' || { echo 'python3 has no PyTorch; activate it, or set TORCH.' >&2; false; }
	cmake -S . -B $(BUILD) -U 'LibTorch_*' -DLibTorch_ROOT='$(abspath $(TORCH))'
	$(MAKE) --no-print-directory tools

demo-train: with-torch
	$(MAKE) --no-print-directory tools
	@PATH='$(abspath $(VENV))/bin':"$$PATH" scripts/demo-train $(BUILD)/demo-train

# With the active environment's Python, which needs pytest and the oracles too.
check-gpu: trainer
	cmake --build $(BUILD) --target ckpt-detection-ops
	python3 -m pytest tests/gpu tests/train/test_detection_loss.py tests/train/test_detection_training.py
	python3 bench/train.py --data $(BUILD)/bench-data --device cuda

# Ubuntu's chromium is only a stub for a snap.
test: with-torch
	@scripts/install-packages zsh dpkg-dev file $$(. /etc/os-release; [ "$$ID" != debian ] || echo chromium)
	$(MAKE) --no-print-directory all
	ctest --test-dir $(BUILD) --output-on-failure
	$(PYTHON) -m pytest

sanitize: packages
	JOBS=$(JOBS) scripts/sanitize $(BUILD)/sanitized

fuzz: packages
	JOBS=$(JOBS) scripts/fuzz $(BUILD)/fuzz $(ONLY)

lint: with-torch
	@scripts/install-packages clang-format clang-tidy
	clang-format --dry-run --Werror $(SOURCES)
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy
	printf '%s\n' $(filter %.cc,$(SOURCES)) | xargs -P $(JOBS) -n 1 clang-tidy --quiet -p $(BUILD)

bench: with-torch $(VENV)/bench.installed
	@scripts/install-packages xxhash time zstd
	$(MAKE) --no-print-directory tools
	$(PYTHON) bench/run.py --data $(BUILD)/bench-data $(ONLY)
	$(if $(ONLY),,$(PYTHON) bench/scaling.py --data $(BUILD)/bench-data --repeats 2)
	$(PYTHON) bench/pack.py --data $(BUILD)/bench-data $(ONLY)
	$(PYTHON) bench/train.py --data $(BUILD)/bench-data $(ONLY)
	cmake --build $(BUILD) --target ckpt-detection-ops
	$(PYTHON) bench/detection.py --data $(BUILD)/bench-data $(ONLY)

install: tools
	cmake --install $(BUILD) --prefix $(PREFIX)

dist: all
	@scripts/install-packages dpkg-dev file
	cd $(BUILD) && cpack

# What compiles the library anew; as root, also in a minimal Debian.
check-packages: all $(VENV)/tests.installed
	@scripts/install-packages git dpkg-dev file debootstrap
	$(PYTHON) -m pytest tests/packages

clean:
	rm -rf $(BUILD)
