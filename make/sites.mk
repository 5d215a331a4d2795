CLIENTS ?= $(HOME)/.cache/lastlap/clients
MICROMAMBA ?= micromamba

.PHONY: test-hosts test-clients

# Two compute hosts and a backup slurmctld, in namespaces. It needs root.
test-hosts: system-packages install
	$(BIN)/pytest -q tests/sites/test_hosts.py

$(CLIENTS)/python/bin/snakemake: | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(CLIENTS)/python
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(CLIENTS)/python/bin/python \
	    snakemake==9.27.2 snakemake-executor-plugin-slurm==2.8.0 submitit==1.5.4

$(CLIENTS)/apptainer/bin/apptainer:
	$(MICROMAMBA) create --yes --quiet --prefix $(CLIENTS)/apptainer --channel conda-forge apptainer=1.4.5

# Snakemake, submitit and Apptainer on a private Slurm. See docs/clients.md.
test-clients: system-packages install $(CLIENTS)/python/bin/snakemake $(CLIENTS)/apptainer/bin/apptainer
	PATH="$$PATH:$(CLIENTS)/python/bin:$(CLIENTS)/apptainer/bin" $(BIN)/pytest -q tests/sites/test_clients.py
