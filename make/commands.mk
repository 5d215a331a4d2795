.PHONY: bench-commands test-install
bench: bench-commands

bench-commands: install
	$(BIN)/python benchmarks/commands.py

# About twenty minutes, most of it spent waiting for jobs. It installs the committed tree.
test-install: install
	$(BIN)/pytest -q -s tests/deploy/walkthrough.py
