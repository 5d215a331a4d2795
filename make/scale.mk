EXAMPLES ?= 2000

.PHONY: bench-controller bench-forecast soak fuzz

bench: bench-controller bench-forecast
bench-controller: install
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m benchmarks.controller

bench-forecast: install
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m benchmarks.forecast

soak: install
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m benchmarks.soak

# Each test gets this many new inputs, and ten minutes at most.
fuzz: install
	EXAMPLES=$(EXAMPLES) $(BIN)/pytest -q -m fuzz --hypothesis-profile fuzz --timeout 600
