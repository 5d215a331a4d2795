.PHONY: test-pbs bench-pbs

# As root, on a scratch PBS of one node; docs/reference/pbs.md says what it needs and what it changes.
test-pbs: install
	@test -n "$(LASTLAP_TEST_PBS)" || { echo "usage: make test-pbs LASTLAP_TEST_PBS=ACCOUNT" >&2; exit 2; }
	$(BIN)/pytest -q -m live tests/plugin/pbs

bench: bench-pbs
bench-pbs: install
	$(BIN)/python -m benchmarks.pbs
