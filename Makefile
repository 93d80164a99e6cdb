PYTHON ?= python3
BIN := .venv/bin
UV := .venv-uv/bin/uv

# uv installs no bytecode, so without a cache every process would compile torch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test bench reproduce reproduce-paper2 reproduce-resnet50 reproduce-templates
.PHONY: hlvk-test-sets hlvk-training-sets hlvk-zero-sets hlvk-signal-set

install: .venv/installed

# uv finds or fetches the interpreter that .python-version names. pyenv would read that file too, and fail without it.
$(UV):
	cd / && $(PYTHON) -m venv "$(CURDIR)/.venv-uv"
	.venv-uv/bin/pip install --quiet uv

.venv/installed: pyproject.toml constraints.txt .python-version | $(UV)
	$(UV) venv --quiet --clear --seed .venv
	$(UV) pip install --quiet --python .venv --constraints constraints.txt --editable '.[dev]'
	touch $@

test: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal

# Needs no catalogue file and no network. Everything goes into demo/.
demo: install
	$(BIN)/datagen build train --rows 12000 --out demo/data/train
	$(BIN)/datagen build test1 --rows 4000 --out demo/data/test1
	$(BIN)/datagen build test3 --rows 1000 --out demo/data/test3
	$(BIN)/datagen build range --rows 4000 --set families=[phenomenological] --out demo/data/range
	$(BIN)/train run --shards demo/data/train --model cnn --max-minutes 1 --out demo/cnn
	for data in test1 test3 range; do for model in demo/cnn excess-power; do \
		$(BIN)/train score $$model --shards demo/data/$$data --out demo/scores/$${model##*/}-$$data.h5 || exit; \
	done; done
	$(BIN)/analyze report demo/scores/*.h5 --out demo/report

# The report behind docs/results.md, and the cards of the pretrained models. It needs the catalogue files and 20 GB.
SEED := 7031
MODELS := et-coherent et-cnn et-cae et-cs-cae et-cnn-faint excess-power energy
TESTS := sensitivity test1 test2 test3
reproduce: install
	$(BIN)/datagen build $(TESTS) --seed $(SEED) --out reproduce/data
	for data in $(TESTS); do for model in $(MODELS); do \
		$(BIN)/train score $$model --shards reproduce/data/$$data --out reproduce/scores/$$model-$$data.h5 || exit; \
	done; done
	$(BIN)/analyze report $(foreach model,$(MODELS),reproduce/scores/$(model)-*.h5) --out reproduce/report
	$(BIN)/python scripts/cards.py reproduce/report/metrics.json
	$(BIN)/datagen build test1 --seed $(SEED) --rows 3000 --set 'parts={signal: 1, glitch: 1, noise: 1}' --out reproduce/data/veto
	$(BIN)/train score et-cs-cae --veto --shards reproduce/data/veto --out reproduce/veto.h5
	$(BIN)/analyze report reproduce/veto.h5 --out reproduce/veto

# $(call train_and_score,RUN,TRAINING_SET,OPTIONS,TEST_SETS) writes the run RUN and the score files RUN-TEST_SET.h5.
train_and_score = $(BIN)/train run --shards reproduce/data/$(2) $(3) --out $(1) $(foreach data,$(4),\
	&& $(BIN)/train score $(1) --shards reproduce/data/$(data) --out $(1)-$(notdir $(data)).h5)

# The SupCon paper's two models at the small preset, with and without SNR balancing: one report per training set.
# Trained and scored on signals of zero amplitude, both must have an AUC of 0.5. `make -j` trains them in parallel.
HLVK_TESTS := hlvk-unseen hlvk-test hlvk-heldout
SMALL_OPTIONS = --model $* --preset small --batch-size 48
hlvk-test-sets: install
	$(BIN)/datagen build $(HLVK_TESTS) --seed $(SEED) --out reproduce/data
hlvk-training-sets: install
	$(BIN)/datagen build hlvk-train hlvk-balanced --seed $(SEED) --out reproduce/data
hlvk-zero-sets: install
	$(BIN)/datagen build hlvk-balanced hlvk-unseen --seed $(SEED) --rows 2400 --set amplitude_scale=0 --out reproduce/data/zero
balanced-%: hlvk-training-sets hlvk-test-sets
	$(call train_and_score,reproduce/balanced/$*,hlvk-balanced,$(SMALL_OPTIONS) --epochs 15,$(HLVK_TESTS))
unbalanced-%: hlvk-training-sets hlvk-test-sets
	$(call train_and_score,reproduce/unbalanced/$*,hlvk-train,$(SMALL_OPTIONS) --epochs 15,$(HLVK_TESTS))
zero-%: hlvk-zero-sets
	$(call train_and_score,reproduce/zero/$*,zero/hlvk-balanced,$(SMALL_OPTIONS) --epochs 5,zero/hlvk-unseen)
report-%: %-resnet %-supcon
	$(BIN)/analyze report reproduce/$*/*.h5 --out reproduce/$*/report
reproduce-paper2: report-balanced report-unbalanced report-zero

# Both models as a ResNet-50 on pooled images, from ImageNet weights, on one core each. `make -j` trains them in parallel.
RESNET50_MINUTES := 183
RESNET50_OPTIONS = --model $* --preset pooled --encoder-weights timm/resnet50.a1_in1k --learning-rate 3e-4 \
	--epochs 1000 --max-minutes $(RESNET50_MINUTES) --seed 1
hlvk-signal-set: install
	$(BIN)/datagen build hlvk-balanced --seed $(SEED) --rows 4000 --set parts.noise=0 --set 'arrays=[signal]' --out reproduce/data/signals
resnet50-%: export OMP_NUM_THREADS := 1
resnet50-%: hlvk-signal-set hlvk-test-sets
	$(call train_and_score,reproduce/resnet50/$*,signals,$(RESNET50_OPTIONS),$(HLVK_TESTS))
reproduce-resnet50: report-resnet50
	$(BIN)/python scripts/ceilings.py reproduce/resnet50/supcon-hlvk-test.h5

# The pretrained four-detector classifier beside excess-power, and its card.
reproduce-templates: hlvk-test-sets
	$(BIN)/datagen build hlvk-sensitivity --seed $(SEED) --out reproduce/data/hlvk-sensitivity
	for data in hlvk-sensitivity $(HLVK_TESTS); do for model in hlvk-templates excess-power; do \
		$(BIN)/train score $$model --shards reproduce/data/$$data --out reproduce/templates/$$model-$$data.h5 || exit; \
	done; done
	$(BIN)/analyze report reproduce/templates/*.h5 --out reproduce/templates/report
	$(BIN)/python scripts/cards.py reproduce/templates/report/metrics.json

# ml4gw asks for an older torch, so it is installed apart from the project's environment.
.venv-bench/installed: | install
	$(UV) pip install --quiet --python .venv --no-deps --target .venv-bench ml4gw jaxtyping wadler-lindig torchaudio
	touch $@

# PYCWB_PYTHON=PATH, the interpreter of an environment with pycWB, adds the comparison of the searches.
# CROSS_TALK=FILE keeps its cross-talk catalogue. Change BENCH_SEED and BENCH_SCALE for other inputs and sizes.
BENCH_SEED := 0
BENCH_SCALE := 1
bench: install .venv-bench/installed
	PYTHONPATH=.venv-bench $(BIN)/python -m benchmarks.generation --seed $(BENCH_SEED) --scale $(BENCH_SCALE)
	PYTHONPATH=.venv-bench $(BIN)/python -m benchmarks.strain.conditioning
	$(BIN)/python -m benchmarks.strain.commands
	$(BIN)/python -m benchmarks.models --scale $(BENCH_SCALE)
	$(BIN)/python -m benchmarks.kernels
	$(BIN)/python -m benchmarks.commands --scale $(BENCH_SCALE)
	$(BIN)/python -m benchmarks.catalogs
	$(BIN)/python -m benchmarks.report
	$(BIN)/python -m benchmarks.memory
	$(if $(PYCWB_PYTHON),$(BIN)/python -m benchmarks.strain.search $(PYCWB_PYTHON) speed $(CROSS_TALK:%=--cross-talk %))
