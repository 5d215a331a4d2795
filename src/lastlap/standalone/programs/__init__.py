"""The demo's jobs: ordinary programs that know nothing of lastlap. Each takes IN and OUT."""
