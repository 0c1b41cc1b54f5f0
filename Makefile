PYTHON ?= python3
# IntelELM does not install on Python 3.15.
PEERS_PYTHON ?= python3.11
BIN := .venv/bin
BLASTWISE := $(BIN)/blastwise

.PHONY: demo test test-quick checks peers windows windows-check

$(BLASTWISE): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	$(BIN)/python -m compileall -q src
	@touch $@

.venv/developer: $(BLASTWISE)
	$(BIN)/python -m pip install --quiet --editable ".[test,checks]"
	@touch $@

demo: $(BLASTWISE)
	$(BLASTWISE) fit examples/vibration.csv --compare all -o demo/vibration
	$(BLASTWISE) fit examples/backbreak.csv -o demo/backbreak
	$(BLASTWISE) charge demo/vibration --distance 500m --limit 5mm/s
	$(BLASTWISE) predict demo/backbreak --set burden=3.9 spacing=5 hole_length=13.4 stemming=4.5 powder_factor=0.41 specific_drilling=0.057
	rm -rf demo/quarry
	$(BLASTWISE) example demo
	$(BLASTWISE) plan demo/quarry --blast 512400,6248300 --charge 40 --date 2026-07-06 --issue B027 -o demo/reports
	$(BLASTWISE) add demo/quarry demo/week-27.csv
	$(BLASTWISE) check demo/quarry
	$(BLASTWISE) estimate demo/quarry --at "Hill house" --blast-id B027
	$(BLASTWISE) design demo/quarry --max-backbreak 2m --outline demo/block.csv --presplit --issue W010 -o demo/reports
	$(BLASTWISE) add demo/quarry demo/wall-10.csv
	$(BLASTWISE) study backbreak demo/backbreak.csv --paper --only elm-lso -o demo/reports/elm-lso.pdf
	$(BLASTWISE) study vibration demo/vibration.csv --paper --only svr-rbf -o demo/reports/svr-rbf.pdf
	@echo "The records were synthetic. Reports: demo/vibration/report.html, demo/backbreak/report.html, demo/reports/"

# Each core runs one test process, so BLAS threads would only contend.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest \
	--numprocesses auto --dist loadfile --no-loadscope-reorder
# Browsers, notebooks, subprocesses, compiled kernels, repeated fits and whole-manual runs.
SLOW_TESTS := tests/web tests/studies tests/models tests/report tests/site \
	$(patsubst %,tests/test_%.py,cases docs golden interfaces packaging) \
	tests/forecasting/test_screening.py tests/io/test_annotations.py tests/planning/test_holes.py

test: .venv/developer
	$(PYTEST)

test-quick: .venv/developer
	$(PYTEST) $(addprefix --ignore=,$(SLOW_TESTS))

checks: .venv/developer
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The benchmarks' peers stay out of our environment: IntelELM is GPL and pins its dependencies.
peers:
	$(PEERS_PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet intelelm scikit-learn

# The Windows download needs micromamba to build, and Wine to check. See docs/windows.md.
windows:
	$(PYTHON) packaging/build.py

windows-check:
	$(PYTHON) packaging/check.py
