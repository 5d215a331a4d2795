SLURM_24 ?= $(HOME)/.cache/lastlap/debian-13
SLURM_26 ?= $(HOME)/.cache/lastlap/debian-14
SLURM_JOBS ?= 7
# The jobs run in the unpacked Debian, which has no LAMMPS.
LIVE_SLURM = $(BIN)/python -m pytest -q -n $(SLURM_JOBS) --dist loadfile -m live -k 'not lammps' \
    tests/plugin/slurm

.PHONY: test-slurm-24 test-slurm-26 bench-hook

# The live suite on Slurm 24.11 and 26.05, which add shields and TimeMin. Each needs root.
test-slurm-24: install
	tests/plugin/slurm/in-debian.sh trixie $(SLURM_24) $(LIVE_SLURM)

test-slurm-26: install
	tests/plugin/slurm/in-debian.sh forky $(SLURM_26) $(LIVE_SLURM)

bench: bench-hook
bench-hook: install
	$(BIN)/python -m benchmarks.hook
