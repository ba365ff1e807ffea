# python -m rst.evaluate --help lists every key. Their defaults are in rst/config, and arrive here as evaluate_defaults.
defaults:
  - evaluate_defaults
  - _self_
  - hydra_defaults
  - model: null
  - data: null
  - threat: null
  - evaluation: auto
  - logger: csv
  - launcher: null
  - override hydra/job_logging: disabled

seed: ${evaluation.seed}
