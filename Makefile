# Each target creates .venv if it needs to. Options: make reproduce-table2 DATASETS=MUTAG MODELS=EGT EPOCHS=3
# TORCH= names torch's build: cpu, pypi, cu126 and so on. The default is one that NVIDIA's driver here can run.
# VENV= (empty) installs nothing, and uses the active environment.
# Python 3.11 is preferred, as only it gets DGL from PyPI.
PYTHON ?= $(shell python3.11 -c '' 2>/dev/null && echo python3.11 || echo python3)
VENV ?= .venv
OUT ?= results
BIN := $(if $(VENV),$(VENV)/bin/)

option = $(if $($(1)),--$(2) "$($(1))")
RUN_OPTIONS = $(strip $(call option,DATASETS,datasets) $(call option,MODELS,models) $(call option,EPOCHS,epochs) \
	$(call option,SEEDS,seeds) $(call option,JOBS,jobs) $(call option,DEVICE,device) $(call option,BACKEND,backend) \
	$(call option,GRAPHS,graphs) $(call option,RAY,ray) $(call option,OUT,out) $(if $(filter-out 0,$(FORCE)),--force))
BENCH_OPTIONS = $(call option,DEVICE,device) --out "$(OUT)/benchmarks"
BASE := $(if $(VENV),$(VENV)/.base)
extra = $(if $(VENV),$(VENV)/.extra-$(1))
RUNS := $(BASE) $(if $(RAY),$(call extra,ray))

reproduce-table2: STUDY = table2
reproduce-table4: STUDY = table4
reproduce-table5: STUDY = table5
noise-sweep: STUDY = noise
hyperparameter-sweep: STUDY = hyperparameters
ablation expressivity counting tuned leaderboard activations: STUDY = $@
reproduce: STUDY = all
controls: STUDY = table2-controls table4-controls
leak: STUDY = table2-leak
converged: STUDY = table4-converged
STUDIES := reproduce-table2 reproduce-table4 reproduce-table5 noise-sweep hyperparameter-sweep ablation expressivity \
	tuned reproduce controls counting leak converged leaderboard activations
AT_THEIR_OWN_SEEDS := table2-leak gin-protocol table4-converged table4-controls hyperparameters expressivity counting \
	underfitting ogb sampling tuned leaderboard published-recipes activations
BENCHMARKS := bench-op bench-epoch bench-baselines bench-pyg bench-steps bench-call

.PHONY: help install install-dev test-quick $(STUDIES) reference report check test lint docs docs-output test-triton test-gpu check-gpu bench $(BENCHMARKS) bench-models bench-conv bench-scores bench-gate bench-all_pairs bench-scale bench-growth bench-gpu defaults \
	leaderboard-search

help:
	@echo "Studies:    $(STUDIES)"
	@echo "            with DATASETS= MODELS= EPOCHS= SEEDS= JOBS= DEVICE= BACKEND= GRAPHS= RAY= OUT= FORCE=1"
	@echo "Results:    report reference"
	@echo "Checks:     check lint test test-quick test-oldest test-newest test-conda test-triton test-gpu check-gpu"
	@echo "Manual:     docs docs-output"
	@echo "Benchmarks: bench $(BENCHMARKS) bench-models bench-conv bench-scores bench-gate bench-all_pairs bench-scale bench-growth bench-gpu (with QUICK=1) defaults leaderboard-search"
	@echo "Set-up:     install install-dev, with PYTHON= TORCH= VENV="

install: $(BASE)
install-dev: $(call extra,dev)

$(STUDIES): $(RUNS)
	$(BIN)egt run $(STUDY) $(RUN_OPTIONS)

report: $(BASE)
	$(BIN)egt report --out "$(OUT)"

# Completes the committed results, with the seeds of docs/analysis.md. The report is written even if a data set is missing.
reference: OUT = results/reference
reference: $(RUNS) $(call extra,ogb)
	status=0; \
	$(BIN)egt run table4 table5 noise --seeds 10 $(RUN_OPTIONS) || status=1; \
	$(BIN)egt run table2 table2-controls ablation --seeds 3 $(RUN_OPTIONS) || status=1; \
	$(BIN)egt run $(AT_THEIR_OWN_SEEDS) $(RUN_OPTIONS) || status=1; \
	$(BIN)egt report --pack --out "$(OUT)" && exit $$status

check: $(BASE)
	$(BIN)egt check $(call option,DEVICE,device)

test: $(call extra,dev)
	OMP_NUM_THREADS=1 $(BIN)pytest -q -n 2 --dist worksteal
# A cross-section of the tests, which takes under a minute on two cores.
QUICK_TESTS = $(shell cat tests/quick.txt)
test-quick: $(call extra,dev)
	OMP_NUM_THREADS=1 $(BIN)pytest -q -n 2 --dist worksteal $(QUICK_TESTS)

# The same tests with other libraries, which .ci/test-with describes. ENVIRONMENTS= names a folder that keeps them.
LIBRARIES := oldest newest conda
test_with = $(if $(ENVIRONMENTS),ENVIRONMENT="$(abspath $(ENVIRONMENTS))/$*") .ci/test-with $*
$(LIBRARIES:%=install-%): install-%:
	$(test_with)
$(LIBRARIES:%=test-%): test-%: $(BASE)
	$(test_with) $(QUICK_TESTS)

# The Triton kernels again, under the oldest release that setup.cfg admits and under the newest.
# The interpreter of 3.0 computes wrongly with NumPy 2.
TRITONS := test-triton-3.0.0 test-triton-3.9.0
test-triton: $(TRITONS)
test-triton-%: $(call extra,dev)
	scratch=$$(mktemp -d) && trap 'rm -rf "$$scratch"' EXIT && \
	$(BIN)pip install -q --no-deps --target "$$scratch" triton==$* $(if $(filter 3.0.%,$*),numpy==1.26.4) && \
	PYTHONPATH="$$scratch:src" OMP_NUM_THREADS=1 $(BIN)pytest -q tests/attention \
		-k "(test_triton.py and not 90) or (triton and (dropout or refuse))"

docs: $(call extra,docs)
	$(BIN)mkdocs build --strict
# Runs the tutorials again, and rewrites their output and pictures.
docs-output: $(call extra,dev)
	$(BIN)python -m docs.tools.regenerate

lint: $(call extra,dev)
	$(BIN)ruff check .
	$(BIN)ruff format --check .
	$(BIN)lint-imports --no-cache --no-logo
	$(BIN)mypy

bench: $(BENCHMARKS)
.NOTPARALLEL:
$(BENCHMARKS): $(call extra,bench)
	$(BIN)python -m benchmarks.$(@:bench-%=%) $(call option,DATASETS,datasets) $(BENCH_OPTIONS)
bench-models: $(call extra,bench) $(call extra,ogb)
	$(BIN)python -m benchmarks.models $(call option,CASES,cases) $(BENCH_OPTIONS)
bench-conv: $(call extra,bench)
	$(BIN)python -m benchmarks.conv $(BENCH_OPTIONS)
bench-scale bench-growth bench-gate bench-all_pairs bench-scores: $(BASE)
	$(BIN)python -m benchmarks.$(@:bench-%=%) $(BENCH_OPTIONS)
defaults: $(call extra,molecules) $(call extra,ogb)
	$(BIN)python -m benchmarks.defaults $(call option,DATASETS,datasets) $(call option,MINUTES,minutes) \
		$(call option,MOVIELENS,movielens) $(call option,JOBS,jobs) $(BENCH_OPTIONS)
leaderboard-search: $(BASE)
	$(BIN)python -m benchmarks.leaderboard $(call option,JOBS,jobs) $(BENCH_OPTIONS)

# These install nothing: they run in the Python that has your CUDA build of torch, Triton, PyG, pytest and pytest-xdist.
GPU_PYTHON ?= $(firstword $(wildcard $(BIN)python) python3)
ON_GPU = PYTHONPATH="src$${PYTHONPATH:+:$$PYTHONPATH}" $(GPU_PYTHON) -m
test-gpu:
	@$(GPU_PYTHON) -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else "torch sees no GPU")'
	OMP_NUM_THREADS=1 $(ON_GPU) pytest -q -n $(or $(JOBS),auto) tests/gpu tests/attention tests/codegen \
		-k "(triton or cuda or gpu or test_devices) and not test_binaries"
bench-gpu:
	$(ON_GPU) benchmarks.gpu $(BENCH_OPTIONS) $(if $(filter-out 0,$(QUICK)),--quick)
# All that a GPU can show, in under ten minutes on 16 cores. Every step runs, even if an earlier one fails.
check-gpu:
	status=0; \
	$(MAKE) --no-print-directory test-gpu || status=1; \
	$(ON_GPU) egt_dgl check --device cuda || status=1; \
	$(ON_GPU) egt_dgl run table2 --datasets MUTAG --device cuda --out "$(OUT)/gpu" || status=1; \
	$(ON_GPU) benchmarks.call $(BENCH_OPTIONS) || status=1; \
	$(ON_GPU) benchmarks.gpu --quick $(BENCH_OPTIONS) || status=1; \
	$(ON_GPU) benchmarks.models --quick --generated $(BENCH_OPTIONS) || status=1; \
	exit $$status

# An environment keeps its build of torch until TORCH= names another.
BUILD := $(or $(TORCH),$(patsubst $(VENV)/.torch-%,%,$(wildcard $(VENV)/.torch-*)),$(shell \
	$(PYTHON) -I src/egt_dgl/utils/nvidia.py 2>/dev/null),pypi)
$(VENV)/.torch-$(BUILD): constraints.txt
	$(if $(filter cpu pypi cu1% rocm%,$(BUILD)),,$(error TORCH=$(TORCH) is unknown; use cpu, pypi or a build such as cu126))
	@test -x $(BIN)python || $(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
		echo "egt_dgl needs Python 3.11 or later, which '$(PYTHON)' is not. Name one: make PYTHON=/path/to/python ..."; \
		exit 1; }
	test -x $(BIN)pip || $(PYTHON) -m venv $(VENV)
	$(if $(TORCH),test -e $@ || $(BIN)pip uninstall -qy torch $$($(BIN)pip freeze | grep -o '^nvidia[-_][a-z0-9_-]*'))
	@rm -f $(VENV)/.torch-*
	$(if $(filter-out pypi,$(BUILD)),$(BIN)pip install -q -c constraints.txt --no-deps \
		--index-url https://download.pytorch.org/whl/$(BUILD) torch)
	@touch $@

$(VENV)/.base: $(VENV)/.torch-$(BUILD) setup.cfg setup.py $(wildcard src/egt_dgl/native/csrc/*.* src/egt_dgl/native/csrc/*/*.*)
	$(BIN)pip install -q -c constraints.txt -e .
	@touch $@

# An extra's packages are read from setup.cfg, which spares compiling the kernel again.
$(VENV)/.extra-%: $(BASE)
	@$(BIN)python -c 'import configparser as c; p = c.ConfigParser(); p.read("setup.cfg"); print(p["options.extras_require"]["$*"])' > $@.txt
	$(BIN)pip install -q -c constraints.txt -r $@.txt
	@mv $@.txt $@
