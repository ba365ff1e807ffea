# python -m rst.linear experiment=NAME --help lists every key. An experiment adds its own to linear_defaults.
defaults:
  - linear_defaults
  - _self_
  - hydra_defaults
  - logger: csv
  - linear/experiment: null
  - override hydra/job_logging: disabled
