.PHONY: bench-replay backfill-study

bench: bench-replay

# LASTLAP_DATA is the folder whose swf/ holds the public logs; see docs/replay.md.
bench-replay: install
	$(BIN)/python benchmarks/replay.py

backfill-study: install
	$(BIN)/python benchmarks/backfill_study.py "$(LASTLAP_DATA)/swf"
