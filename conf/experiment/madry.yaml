# @package _global_
# Pure adversarial training (Madry et al. 2018), with the schedule of Rice et al. 2020
defaults:
  - override /model: preact_resnet18
  - override /attack: pgd_rice

model:
  normalize: true
objective:
  name: madry
  lambda_robust: batch
schedule:
  batch_size: 128
  shape: step
  nesterov: false
