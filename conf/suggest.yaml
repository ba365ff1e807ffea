# python -m rst.suggest --help lists every key. Their defaults are in rst/config, and arrive here as suggest_defaults.
defaults:
  - suggest_defaults
  - _self_
  - hydra_defaults
  - override hydra/job_logging: disabled
