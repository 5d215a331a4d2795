DWARFS := training/corpus/dwarfs
RUNTIME := $(BIN)/lastlap evaluate runtime

.PHONY: bench-equations bench-equations-full evaluate-runtime

bench: bench-equations

bench-equations: install
	OPENBLAS_NUM_THREADS=1 $(BIN)/python benchmarks/equations.py

# Adds one search of the paper's size, which takes minutes.
bench-equations-full: install
	OPENBLAS_NUM_THREADS=1 $(BIN)/python benchmarks/equations.py --full

evaluate-runtime: install
	$(RUNTIME) $(DWARFS) --hold-out input
	$(RUNTIME) $(DWARFS) --hold-out input --no-per-app
	$(RUNTIME) $(DWARFS) --hold-out input --paper --bees 120 --iterations 40
	$(RUNTIME) $(DWARFS) --hold-out input --shuffle
	$(RUNTIME) $(DWARFS) --hold-out app
	$(RUNTIME) training/corpus/profiles --hold-out input
	$(RUNTIME) training/corpus/profiles --hold-out app
	$(BIN)/lastlap evaluate sample $(DWARFS) --plot docs/kiviat.png
