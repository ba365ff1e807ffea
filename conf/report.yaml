# python -m rst.report --help lists every key. Their defaults are in rst/config, and arrive here as report_defaults.
defaults:
  - report_defaults
  - _self_
  - hydra_defaults
  - logger: csv
  - override hydra/job_logging: disabled
