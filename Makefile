# Each target creates .venv if it needs to. Options: make reproduce-table2 DATASETS=MUTAG MODELS=EGT EPOCHS=3
PYTHON ?= $(firstword $(shell command -v python3.11) python3)
VENV ?= .venv
OUT ?= results
BIN := $(VENV)/bin

option = $(if $($(1)),--$(2) "$($(1))")
RUN_OPTIONS = $(strip $(call option,DATASETS,datasets) $(call option,MODELS,models) $(call option,EPOCHS,epochs) \
	$(call option,SEEDS,seeds) $(call option,JOBS,jobs) $(call option,DEVICE,device) $(call option,BACKEND,backend) \
	$(call option,GRAPHS,graphs) $(call option,RAY,ray) $(call option,OUT,out) $(if $(filter-out 0,$(FORCE)),--force))
BENCH_OPTIONS = $(call option,DATASETS,datasets) --out "$(OUT)/benchmarks"
BASE := $(VENV)/.base
RUNS := $(BASE) $(if $(RAY),$(VENV)/.extra-ray)

reproduce-table2: STUDY = table2
reproduce-table4: STUDY = table4
reproduce-table5: STUDY = table5
noise-sweep: STUDY = noise
hyperparameter-sweep: STUDY = hyperparameters
ablation expressivity tuned: STUDY = $@
reproduce: STUDY = all
controls: STUDY = table2-controls table4-controls
STUDIES := reproduce-table2 reproduce-table4 reproduce-table5 noise-sweep hyperparameter-sweep ablation expressivity \
	tuned reproduce controls

.PHONY: help install $(STUDIES) reference report test lint test-gpu bench bench-op bench-epoch bench-scale bench-gpu

help:
	@echo "Studies:    $(STUDIES)"
	@echo "            with DATASETS= MODELS= EPOCHS= SEEDS= JOBS= DEVICE= BACKEND= GRAPHS= RAY= OUT= FORCE=1"
	@echo "Results:    report reference"
	@echo "Checks:     test lint test-gpu"
	@echo "Benchmarks: bench bench-op bench-epoch bench-scale bench-gpu"
	@echo "Set-up:     install"

install: $(BASE)

$(STUDIES): $(RUNS)
	$(BIN)/egt run $(STUDY) $(RUN_OPTIONS)
controls: $(VENV)/.extra-kernel

report: $(BASE)
	$(BIN)/egt report --out "$(OUT)"

# Completes the committed results. The report is written even if a data set is missing.
reference: OUT = results/reference
reference: $(RUNS) $(VENV)/.extra-kernel $(VENV)/.extra-ogb
	$(BIN)/egt run all table2-controls table4-controls ogb sampling tuned $(RUN_OPTIONS); \
	status=$$?; $(BIN)/egt report --out "$(OUT)" && exit $$status

test: $(VENV)/.extra-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2

lint: $(VENV)/.extra-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: bench-op bench-epoch
.NOTPARALLEL:
bench-op bench-epoch: $(VENV)/.extra-bench
	$(BIN)/python -m benchmarks.$(@:bench-%=%) $(BENCH_OPTIONS)
bench-scale: $(BASE)
	$(BIN)/python -m benchmarks.scale --out "$(OUT)/benchmarks"

# These two install nothing: they run in the Python that has your CUDA build of torch, and Triton.
GPU_PYTHON ?= $(firstword $(wildcard $(BIN)/python) python3)
test-gpu:
	@$(GPU_PYTHON) -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else "torch sees no GPU")'
	PYTHONPATH=src $(GPU_PYTHON) -m pytest -q tests/attention
bench-gpu:
	PYTHONPATH=src $(GPU_PYTHON) -m benchmarks.gpu --out "$(OUT)/benchmarks"

$(BASE): setup.cfg setup.py constraints.txt $(wildcard src/egt_dgl/native/csrc/*)
	@test -x $(BIN)/python || $(PYTHON) -c 'import sys; sys.exit(sys.version_info[:2] != (3, 11))' || { \
		echo "DGL's builds on PyPI need Python 3.11, which '$(PYTHON)' is not."; \
		echo "Install it (uv python install 3.11, or conda create -n egt python=3.11), then: make PYTHON=/path/to/python3.11 ..."; \
		exit 1; }
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -c constraints.txt -e .
	@touch $@

# An extra's packages are read from setup.cfg, which spares compiling the kernel again.
$(VENV)/.extra-%: $(BASE)
	@$(BIN)/python -c 'import configparser as c; p = c.ConfigParser(); p.read("setup.cfg"); print(p["options.extras_require"]["$*"])' > $@.txt
	$(BIN)/pip install -q -c constraints.txt -r $@.txt
	@mv $@.txt $@
