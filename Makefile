PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test lint test-upgrade test-real-model simulate fuzz soak bench schema

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: $(READY)
	@$(BIN)/outlay demo

test: $(READY)
	$(BIN)/pytest --numprocesses 2

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# It installs an earlier commit from git into .cache/, once.
test-upgrade: $(READY)
	$(BIN)/pytest tests/upgrade -o faulthandler_timeout=900

# MODEL is a GGUF file or the address of a llama.cpp server. Without it, the first test waits for a
# download, which may take longer than the suite allows a test.
test-real-model: $(READY)
	OUTLAY_REAL_MODEL="$(or $(MODEL),$(OUTLAY_REAL_MODEL),prepare)" $(BIN)/pytest tests/real_model \
		-o faulthandler_timeout=1800

simulate: $(READY)
	$(BIN)/python -m tests.budget.simulate 100000

# FUZZ is a target, or `all`, and then the seconds for each.
fuzz: $(READY)
	$(BIN)/pip install --quiet --editable '.[fuzz]'
	$(BIN)/python -m tests.fuzz $(FUZZ)

soak: $(READY)
	$(BIN)/python -m tests.soak

bench: $(READY)
	$(BIN)/python -m tests.benchmarks

schema: $(READY)
	$(BIN)/python -m tests.protocol.publish
