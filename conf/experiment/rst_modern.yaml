# @package _global_
# The recipe of Wang et al. 2023; pool.path names the generated images
defaults:
  - override /pool: files
  - override /attack: pgd_rice

model:
  lineage: deepmind
  normalize: true
pool:
  role: pseudo_labelled
  prefer_shipped: true
objective:
  name: trades
  beta: 5
  label_smoothing: 0.1
  lambda_natural: 0.7
  lambda_robust: 0.7
schedule:
  epochs: 400
  batch_size: 512
  pool_fraction: 0.7
  learning_rate: 0.2
  shape: one_cycle
  warmup: 0.025
  decay_batchnorm: false
averaging:
  decay: 0.995
selection:
  fraction: 0.02
  steps: 40
