# python -m rst.linear experiment=NAME. An experiment adds its own keys: see them with experiment=NAME --help.
defaults:
  - linear_defaults
  - _self_
  - hydra_defaults
  - logger: csv
  - linear/experiment: null
  - override hydra/job_logging: disabled

name: null           # set by the experiment
solver: closed_form  # or cvxpy
seed: 0
run_dir: null        # default: runs/linear/NAME-…, which differs for different settings
