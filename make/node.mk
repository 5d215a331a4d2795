.PHONY: bench-node

bench: bench-node

bench-node: install
	$(BIN)/python -m benchmarks.node
