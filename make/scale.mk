EXAMPLES ?= 2000

.PHONY: bench-controller soak fuzz

bench: bench-controller
bench-controller: install
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m benchmarks.controller

soak: install
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m benchmarks.soak

# Each test gets this many new inputs, and ten minutes at most.
fuzz: install
	EXAMPLES=$(EXAMPLES) $(BIN)/pytest -q -m fuzz --hypothesis-profile fuzz --timeout 600
