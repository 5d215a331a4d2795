EXAMPLES ?= 2000

.PHONY: fuzz

# Each test gets this many new inputs, and ten minutes at most.
fuzz: install
	EXAMPLES=$(EXAMPLES) $(BIN)/pytest -q -m fuzz --hypothesis-profile fuzz --timeout 600
