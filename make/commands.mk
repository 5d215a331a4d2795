.PHONY: bench-commands bench-owners test-install
bench: bench-commands bench-owners

bench-commands: install
	$(BIN)/python benchmarks/commands.py

bench-owners: install
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m benchmarks.owners

# Most of its time is spent waiting for jobs. pip gets the committed tree, and dpkg the working one.
test-install: install
	$(BIN)/pytest -q -s tests/deploy/walkthrough.py
