# @package _global_
# Robust self-training with distillation and an adaptively weighted robust term (SRST-AWR, Yang et al. 2023)
defaults:
  - override /attack: pgd_uniform

pool:
  role: pseudo_labelled
objective:
  name: srst_awr
  lambda_robust: 1
  label_smoothing: 0.2
schedule:
  batch_size: 192
  pool_fraction: 2/3
  learning_rate: 0.05
  shape: step
  milestones: [0.25, 0.75]
