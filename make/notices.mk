.PHONY: evaluate-advice bench-notices

bench: bench-notices

# LASTLAP_DATA is the folder of public logs; see docs/results/history.md.
evaluate-advice: install
	$(BIN)/python benchmarks/advice.py "$(LASTLAP_DATA)/accounting/graham-2021.csv.gz"

bench-notices: install
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m benchmarks.notices
