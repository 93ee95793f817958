# Each target first installs what it needs. See docs/contributing.md.

BIN := .venv/bin
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo)

.PHONY: demo install quick test slow-test test-tools test-roots lint bench trial arm-trial container-trial device-trial

# .venv is installed without byte code. Where Python may not write it, every start would compile anew.
demo quick test slow-test bench trial arm-trial container-trial device-trial: export PYTHONDONTWRITEBYTECODE :=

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

# A test waits about as long as it computes, so it takes six workers to keep two cores busy.
test:
	@$(MAKE) --no-print-directory -j 2 quick test-roots
	$(BIN)/pytest -n 6 --dist loadfile --no-loadscope-reorder --durations 10 -q --ignore tests/unit -m 'not slow'

slow-test: test-roots
	$(BIN)/pytest -n 4 -q -m slow

bench:
	@scripts/install bench
	$(BIN)/python -m benchmarks $(ONLY)

trial:
	@scripts/install trial
	$(AS_ROOT) $(BIN)/pytest -x deploy/trial/test_deployment.py deploy/trial/test_newer_host.py

arm-trial:
	@scripts/install arm-trial
	$(AS_ROOT) $(BIN)/pytest -x -s -v deploy/trial/test_arm_slave.py $(if $(KERNEL),-k $(KERNEL))

container-trial:
	@scripts/install container-trial
	$(AS_ROOT) $(BIN)/pytest -x -v deploy/trial/test_containers.py

device-trial:
	@scripts/install device-trial
	$(AS_ROOT) $(BIN)/pytest -x -v -p tests.conftest \
		$(addprefix deploy/trial/test_,devices.py further_targets.py image_target.py slave_on_arm.py)
