.PHONY: reference

# Writes docs/commands.md and docs/configuration.md from the commands' help and the keys' comments.
reference: install
	$(BIN)/python -m tools.reference
