site_name: lastlap
site_dir: build/manual
strict: true
# The built pages can then be opened from a disk, without a web server.
use_directory_urls: false
theme:
  name: readthedocs
  # It would be fetched from another host.
  highlightjs: false
hooks:
  - tools/site_links.py
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start: index.md
  - tutorial.md
  - How-to:
      - install.md
      - packages.md
      - slurm.md
      - pbs.md
      - users.md
      - monitoring.md
      - notices.md
      - replay.md
      - history.md
      - run.md
      - clients.md
      - training.md
      - profiles.md
      - corpus.md
  - Explanation:
      - architecture.md
      - security.md
      - decisions.md
      - checkpoints.md
      - forecasts.md
      - progress.md
      - sensing.md
      - gpus.md
      - scale.md
      - last-phase.md
      - runtime-equations.md
  - Reference:
      - commands.md
      - reference/output.md
      - configuration.md
      - reference/upkeep.md
      - reference/packages.md
      - reference/security.md
      - reference/source.md
      - formats.md
      - reference/decisions.md
      - reference/slurm.md
      - reference/pbs.md
      - reference/checkpoints.md
      - reference/notices.md
      - reference/metrics.md
      - reference/history.md
      - reference/replay.md
      - reference/run.md
      - reference/progress.md
      - reference/workloads.md
      - reference/forecasts.md
      - reference/profiles.md
      - reference/gpus.md
      - reference/training.md
      - reference/last-phase.md
      - reference/runtime-equations.md
      - glossary.md
  - Results:
      - results.md
      - results/replay.md
      - results/history.md
      - results/checkpoints.md
      - results/gpus.md
      - results/schedulers.md
      - results/commands.md
      - results/installation.md
      - results/progress.md
      - results/corpus.md
      - results/last-phase.md
      - results/runtime-equations.md
