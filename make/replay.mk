.PHONY: bench-replay backfill-study extension-study forecast-errors

bench: bench-replay

# LASTLAP_DATA is the folder whose swf/ holds the public logs; see docs/results/replay.md.
bench-replay: install
	$(BIN)/python benchmarks/replay.py

backfill-study: install
	$(BIN)/python benchmarks/backfill_study.py "$(LASTLAP_DATA)/swf"

extension-study: install
	$(BIN)/python benchmarks/extension_study.py "$(LASTLAP_DATA)"

# Measures anew the errors that `replay --extend forecast` draws. Run it when forecasts change.
forecast-errors: install
	$(BIN)/python make/forecast_errors.py training/corpus/profiles
