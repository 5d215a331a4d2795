"""Makes `python -m lastlap` the `lastlap` command."""

from lastlap.cli import main

main()
