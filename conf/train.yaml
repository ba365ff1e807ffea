# python -m rst.train --help lists every key. Their defaults are in rst/config, and arrive here as train_defaults.
defaults:
  - train_defaults
  - _self_
  - hydra_defaults
  - data: cifar10
  - pool: tiny_images
  - model: wrn28_10
  - teacher: scratch
  - threat: linf
  - attack: auto
  - evaluation: auto
  - logger: wandb
  - experiment: null
  - sweep: null
  - budget: paper
  - launcher: null
  - override hydra/job_logging: disabled

experiment: ${hydra:runtime.choices.experiment}
sweep: ${hydra:runtime.choices.sweep}
budget: ${hydra:runtime.choices.budget}

# What a budget sets for some recipes only. rst/_cli/layering.py applies it, and takes it out of the config.
scaling: {}
