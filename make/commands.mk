.PHONY: bench-commands
bench: bench-commands

bench-commands: install
	$(BIN)/python benchmarks/commands.py
