SLURM_24 ?= $(HOME)/.cache/lastlap/debian-13

.PHONY: test-slurm-24 bench-hook

# The live suite on Slurm 24.11, which adds shields and TimeMin. Needs root, mmdebstrap and 550 MB.
test-slurm-24: install
	tests/plugin/slurm/in-debian-13.sh $(SLURM_24) $(BIN)/python -m pytest -q -n 7 --dist loadfile -m live tests/plugin/slurm

bench: bench-hook
bench-hook: install
	$(BIN)/python -m benchmarks.hook
