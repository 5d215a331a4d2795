.PHONY: bench-commands bench-owners test-install
bench: bench-commands bench-owners

bench-commands: install
	$(BIN)/python benchmarks/commands.py

bench-owners: install
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m benchmarks.owners

# About twenty minutes, most of it spent waiting for jobs. It installs the committed tree.
test-install: install
	$(BIN)/pytest -q -s tests/deploy/walkthrough.py
