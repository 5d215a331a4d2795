.PHONY: evaluate-advice

# LASTLAP_DATA is the folder of public logs; see docs/results/history.md.
evaluate-advice: install
	$(BIN)/python benchmarks/advice.py "$(LASTLAP_DATA)/accounting/graham-2021.csv.gz"
