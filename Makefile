# Each target first installs what it needs. See docs/contributing.md.

BIN := .venv/bin

.PHONY: demo install quick test test-tools test-roots lint bench trial

# .venv is installed without byte code. Where Python may not write it, every start would compile anew.
demo quick test bench trial: export PYTHONDONTWRITEBYTECODE :=

demo: install
	@scripts/demo

install:
	@scripts/install

test-tools:
	@scripts/install test

test-roots: test-tools
	$(BIN)/python -m tests.support.shared_roots

lint: test-tools
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

quick: lint
	$(BIN)/pytest -n 2 -q tests/unit

test:
	@$(MAKE) --no-print-directory -j 2 lint test-roots
	$(BIN)/pytest -n 3 --dist worksteal --durations 10 -q

bench:
	@scripts/install bench
	$(BIN)/python -m benchmarks $(ONLY)

trial:
	@scripts/install trial
	$(if $(filter 0,$(shell id -u)),,sudo) $(BIN)/pytest -x deploy/trial
