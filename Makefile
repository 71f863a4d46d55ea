PYTHON ?= python3
BIN := .venv/bin
# The peers have an environment of their own, since they hold NumPy back.
PEERS := .venv/peers
TIMED := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(PEERS)/bin/python -u
# Each worker takes a run of tests, which share their fits. Bytecode serves every subprocess.
TESTS := env -u PYTHONDONTWRITEBYTECODE $(BIN)/pytest -q --dist worksteal -n auto --maxprocesses 4

.PHONY: demo test quick lint bench lasso fits costs scale dask interfaces wide intervals confidence checks mixed-checks mixed-sweep censored survey smooth-checks improve suggest evaluation docs samples

demo: .venv/has-core
	$(BIN)/glmkit demo

test: .venv/has-test
	$(TESTS)

quick: .venv/has-test
	$(TESTS) -m quick

lint: .venv/has-lint
	$(BIN)/ruff check src tests bench
	$(BIN)/ruff format --check src tests bench
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: $(PEERS)/ready
	$(TIMED) bench/speed.py $(WORKLOADS) $(OPTIONS)
	$(if $(WORKLOADS),,$(MAKE) lasso)

lasso: $(PEERS)/ready
	$(TIMED) bench/lasso.py

fits: $(PEERS)/ready
	$(TIMED) bench/fits.py $(CASES)

costs: $(PEERS)/ready
	$(TIMED) bench/costs.py $(PARTS)

scale: $(PEERS)/ready
	$(TIMED) bench/scale.py $(PARTS)

dask: $(PEERS)/ready
	$(TIMED) bench/scale.py cluster traffic

interfaces: $(PEERS)/ready
	$(TIMED) bench/interfaces.py $(PARTS) $(OPTIONS)

wide: $(PEERS)/ready
	$(TIMED) bench/wide.py $(PARTS) $(OPTIONS)

intervals: .venv/has-core
	$(BIN)/python bench/intervals.py

confidence: .venv/has-core
	$(BIN)/python bench/confidence.py

censored: $(PEERS)/ready
	$(TIMED) bench/censored.py

survey: $(PEERS)/ready
	$(TIMED) bench/survey.py

checks: .venv/has-core
	$(BIN)/python bench/checks.py misfits
	$(BIN)/python bench/checks.py faults 200
	$(BIN)/python bench/checks.py alarms 300
	$(BIN)/python bench/checks.py speed

mixed-checks: .venv/has-core
	$(BIN)/python bench/mixed_checks.py alarms 500
	$(BIN)/python bench/mixed_checks.py faults 200
	$(BIN)/python bench/mixed_checks.py coverage 2000

mixed-sweep: .venv/has-core
	$(BIN)/python bench/mixed_sweep.py

smooth-checks: .venv/has-core
	$(BIN)/python bench/smooth_checks.py coverage,tests,lines 1000
	$(BIN)/python bench/smooth_checks.py alarms 300
	$(BIN)/python bench/smooth_checks.py rows

improve: .venv/has-test
	for part in textbook tables right coverage; do $(BIN)/python bench/improve.py $$part || exit; done

suggest: .venv/has-core
	$(BIN)/python bench/suggest.py

evaluation: .venv/has-core
	$(BIN)/python bench/evaluate.py

docs: .venv/has-docs
	$(BIN)/mkdocs build --strict

samples: .venv/has-test
	REMAKE_DOCS=1 $(BIN)/pytest -q tests/test_docs.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".$(if $(filter core,$*),,[$*])"
	touch $@

$(PEERS)/ready: pyproject.toml | $(BIN)/pip
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet --editable ".[bench]"
	touch $@
