RESCUE := $(BIN)/lastlap evaluate rescue training/corpus/profiles --group general
STEP_COUNTS := $(BIN)/lastlap evaluate rescue training/corpus/profiles --group step-count \
    --without lastphase

.PHONY: evaluate-rescue evaluate-step-counts trials demo-picture

evaluate-rescue: install
	$(RESCUE) --hold-out input --with progress --plot docs/rescue.png
	$(RESCUE) --hold-out input --without lastphase
	$(RESCUE) --hold-out run --without lastphase
	$(RESCUE) --hold-out app --with progress --without lastphase

# The last prints the first runs with a reader and with none as two groups.
evaluate-step-counts: install
	$(STEP_COUNTS) --hold-out input
	$(STEP_COUNTS) --hold-out input --with progress
	$(STEP_COUNTS) --hold-out input --with progress --no-readers
	$(STEP_COUNTS) --hold-out app --with progress

# Live runs of real programs; keep the machine quiet.
trials: install
	$(BIN)/python benchmarks/trials.py xz
	$(BIN)/python benchmarks/trials.py gzip awk sed perl --rounds 1 --overruns 0.08 0.16 0.4 0.6 1

demo-picture: install
	FORCE_COLOR=1 COLUMNS=120 $(BIN)/lastlap demo | $(BIN)/python make/demo_picture.py > docs/demo.svg

# These read public runs from the folder that LASTLAP_DATA names; see docs/results.md.
.PHONY: evaluate-workflow evaluate-counters evaluate-target-score

evaluate-workflow: install
	$(BIN)/lastlap evaluate rescue "$(LASTLAP_DATA)/runs/nfcore-eager" --hold-out input
	$(BIN)/lastlap evaluate rescue "$(LASTLAP_DATA)/runs/nfcore-eager" --hold-out later \
	    --without lastphase

evaluate-counters: install
	profiles=$$(mktemp -d) && trap 'rm -r "$$profiles"' EXIT && \
	for app in "$(LASTLAP_DATA)"/counters/contended/*; do \
	    $(BIN)/lastlap profile import "$$app"/*.csv.gz --app "$${app##*/}" --period 50ms \
	        -o "$$profiles" > /dev/null || exit; \
	done && \
	$(BIN)/lastlap evaluate rescue "$$profiles" --hold-out run

evaluate-target-score: install
	$(BIN)/python benchmarks/target_score.py "$(LASTLAP_DATA)/runs/mlperf-hpc"
