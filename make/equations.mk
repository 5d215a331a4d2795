DWARFS := training/corpus/dwarfs

.PHONY: bench-equations evaluate-runtime

bench: bench-equations

bench-equations: install
	OPENBLAS_NUM_THREADS=1 $(BIN)/python benchmarks/equations.py

evaluate-runtime: install
	$(BIN)/lastlap evaluate runtime $(DWARFS) --hold-out input
	$(BIN)/lastlap evaluate runtime $(DWARFS) --hold-out input --no-per-app
	$(BIN)/lastlap evaluate runtime $(DWARFS) --hold-out app
	$(BIN)/lastlap evaluate sample $(DWARFS)
