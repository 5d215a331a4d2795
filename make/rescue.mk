RESCUE := $(BIN)/lastlap evaluate rescue training/corpus/profiles --group general
STEP_COUNTS := $(BIN)/lastlap evaluate rescue training/corpus/profiles --group step-count \
    --with progress --without lastphase

.PHONY: evaluate-rescue evaluate-step-counts trials demo-picture

evaluate-rescue: install
	$(RESCUE) --hold-out input --plot docs/rescue.png
	$(RESCUE) --hold-out input --with progress
	$(RESCUE) --hold-out input --scale 1000
	$(RESCUE) --hold-out run --details
	$(RESCUE) --hold-out app --with progress

# The last prints the first runs with a reader and with none as two groups.
evaluate-step-counts: install
	$(STEP_COUNTS) --hold-out input
	$(STEP_COUNTS) --hold-out input --no-readers
	$(STEP_COUNTS) --hold-out app

# Live runs of real programs; keep the machine quiet.
trials: install
	$(BIN)/python benchmarks/trials.py xz
	$(BIN)/python benchmarks/trials.py gzip awk sed perl --rounds 1 --overruns 0.08 0.16 0.4 0.6 1

demo-picture: install
	FORCE_COLOR=1 COLUMNS=120 $(BIN)/lastlap demo | $(BIN)/python make/demo_picture.py > docs/demo.svg

.PHONY: evaluate-workflow evaluate-target-score

evaluate-workflow: install
	$(BIN)/lastlap evaluate rescue "$(LASTLAP_DATA)/runs/nfcore-eager" --hold-out input
	$(BIN)/lastlap evaluate rescue "$(LASTLAP_DATA)/runs/nfcore-eager" --hold-out later

evaluate-target-score: install
	$(BIN)/python benchmarks/target_score.py "$(LASTLAP_DATA)/runs/mlperf-hpc"
