# @package _global_
# Robust self-training with the cheapest loss and attack that hold up; pool.path names the generated images
defaults:
  - override /pool: files
  - override /model: wrn28_6
  - override /attack: pgd_2_steps

model:
  activation: silu
  normalize: true
pool:
  role: pseudo_labelled
  prefer_shipped: true
  soft: auto
objective:
  name: madry
  lambda_robust: batch
schedule:
  epochs: 300
  batch_size: 1024
  pool_fraction: 0.8
  learning_rate: 0.3
  shape: one_cycle
  warmup: 0.025
  decay_batchnorm: false
averaging:
  decay: 0.995
