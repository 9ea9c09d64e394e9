# Every target sets up what it needs in a virtual environment. Only Rust, a C compiler, make and Python must be there.

PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python
PINS := $(PYTHON) tools/pins.py
SOURCES := Cargo.pins Cargo.toml pyproject.toml $(shell find crates python -type f -not -name '*.pyc' -not -path '*/fuzz/*')

export PATH := $(BIN):$(PATH)
# Without cached bytecode, every `import torch` takes several seconds longer.
unexport PYTHONDONTWRITEBYTECODE
# tools/backend.py does call maturin.
export MATURIN_NO_MISSING_BUILD_BACKEND_WARNING := 1

.PHONY: demo test test-gpu test-clusters test-matrix lint lint-rust lint-python lint-pins lint-ports lock pins
.PHONY: bench soak score score-reports corpus

demo: $(VENV)/with-demo $(VENV)/with-leakline
	$(BIN)/leakline run examples/skip_connections.py

# The Python tests use the installed wheel, as users do.
test: $(VENV)/with-test $(VENV)/with-leakline
	cargo test --workspace $(addprefix --exclude leakline-,binding probe investigation ledger)
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal

# All that needs a real GPU. Without one, `make test` runs the CUDA tests on a stand-in.
test-gpu: $(VENV)/with-corpus $(VENV)/with-leakline
	@test -e /dev/nvidiactl || { echo 'this machine has no NVIDIA GPU' >&2; exit 1; }
	$(INSTALL) cupy-cuda$$($(BIN)/python -c 'import torch; print(torch.version.cuda.split(".")[0])')x
	failed=0; \
	$(BIN)/pytest tests/test_cuda*.py tests/test_peak*.py || failed=1; \
	$(BIN)/python benchmarks/peak.py --device cuda || failed=1; \
	$(BIN)/python corpus/on_cuda.py corpus/cases || failed=1; \
	$(BIN)/python benchmarks/overhead.py transformer --device cuda --tools leakline || failed=1; \
	exit $$failed

# Real Ray and Slurm, on a host of their own.
test-clusters: $(VENV)/with-clusters $(VENV)/with-leakline
	tests/clusters/install-slurm.sh
	tests/clusters/isolated.sh $(BIN)/pytest tests/clusters

test-matrix: $(VENV)/with-leakline
	tests/matrix.sh dist/leakline-*.whl

lint: lint-python lint-rust

lint-pins:
	$(PINS) check

lint-rust: lint-pins
	cargo fmt --all --check
	rustfmt --check --edition 2024 crates/*/fuzz/fuzz_targets/*.rs
	cargo clippy --workspace --all-targets -- --deny warnings

lint-python: $(VENV)/with-lint
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy

# What macOS and Windows build. It needs Rust's library for each target, but no C compiler for them: nothing is linked.
PORTS ?= aarch64-apple-darwin x86_64-pc-windows-msvc
lint-ports: lock
	TARGET_CC=true TARGET_AR=$(abspath tools/no-archiver) \
		cargo clippy --package leakline-binding --features with-probe $(addprefix --target ,$(PORTS)) -- --deny warnings

# Cargo.lock, from Cargo.pins.
lock:
	@$(PINS) lock

# Pins the newest crates that the manifests allow. `UPDATE=--workspace` adds and drops only what the manifests now ask for.
pins: lock
	cargo update $(UPDATE)
	$(PINS) save

bench: $(VENV)/with-bench $(VENV)/with-leakline
	$(BIN)/python benchmarks/overhead.py
	if command -v valgrind; then $(BIN)/python benchmarks/instructions.py; else echo 'no valgrind, so no instruction counts'; fi
	$(BIN)/python benchmarks/costs.py
	$(BIN)/python benchmarks/peak.py
	$(BIN)/python benchmarks/peak.py --device cuda
	$(BIN)/python benchmarks/ranks.py
	$(BIN)/python benchmarks/check.py
	$(BIN)/python benchmarks/snapshot.py

soak: $(VENV)/with-demo $(VENV)/with-leakline
	$(BIN)/python benchmarks/soak.py

# corpus/README.md describes these two.
SCORE := $(BIN)/python corpus/score.py
GENERATE := $(BIN)/python corpus/generate.py --seed 1 --no-torch
PROGRAMS := target/programs

score: $(VENV)/with-corpus $(VENV)/with-leakline
	$(SCORE) corpus/cases tests/field corpus/faults

score-reports: $(VENV)/with-corpus $(VENV)/with-leakline
	$(SCORE) $(wildcard corpus/reports/*)

# A wrong answer is stored like any other, and shows in the scoreboard.
corpus: $(VENV)/with-corpus $(VENV)/with-leakline
	rm -rf $(PROGRAMS)
	$(GENERATE) $(PROGRAMS)/generated --count 100
	for parts in $(basename $(notdir $(wildcard corpus/parts/*.py))); do \
		$(GENERATE) $(PROGRAMS)/parts-$$parts --count 30 --parts corpus/parts/$$parts.py; done
	-$(SCORE) $(PROGRAMS)/generated --keep corpus/recordings/generated.tar.xz
	-$(SCORE) $(PROGRAMS)/parts-* --keep corpus/recordings/parts.tar.xz
	-$(SCORE) corpus/faults --times 2 --keep corpus/recordings/faults.tar.xz
	-$(SCORE) corpus/cases --keep corpus/recordings/cases.tar.xz
	-$(SCORE) tests/field --keep corpus/recordings/field.tar.xz
	-$(SCORE) corpus/cases corpus/faults tests/field --times 5 --keep corpus/recordings/noisy.tar.xz \
		--only 'ring-*' 'variable*' 'small-tensors-*' 'sound-trainer-*' 'capture-thread-*'

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

$(VENV)/with-leakline: $(SOURCES) $(VENV)/with-build | lock
	rm -rf dist
	$(BIN)/maturin build --release --out dist
	$(INSTALL) --reinstall dist/leakline-*.whl
	touch $@

# One of the dependency groups in pyproject.toml.
.PRECIOUS: $(VENV)/with-%
$(VENV)/with-%: pyproject.toml | $(BIN)/uv
	$(INSTALL) --group $*
	touch $@
