# Each target first installs what it needs. See docs/contributing.md.

BIN := .venv/bin

.PHONY: demo install test lint bench trial

demo: install
	@scripts/demo

install:
	@scripts/install

lint:
	@scripts/install test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

test: lint
	$(BIN)/pytest -n 3 --durations 10 -q

bench:
	@scripts/install bench
	$(BIN)/python -m benchmarks $(ONLY)

trial:
	@scripts/install trial
	$(if $(filter 0,$(shell id -u)),,sudo) $(BIN)/pytest -x deploy/trial
