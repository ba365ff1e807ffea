# @package _global_
# Distil a robust teacher.checkpoint with RSLAD (Zi et al. 2021); a pool is optional
defaults:
  - override /model: resnet18
  - override /pool: files
  - override /attack: pgd_distillation

pool:
  role: if_given
objective:
  name: rslad
  lambda_natural: batch
  lambda_robust: batch
# The authors' code averages KL over CIFAR-10's classes, where ours sums it. This is their rate of 0.1 and their decay
# of 2e-4, with that factor of ten moved into the two.
schedule:
  epochs: 300
  batch_size: 128
  learning_rate: 0.01
  weight_decay: 2e-3
  nesterov: false
  shape: step
  milestones: [215/300, 260/300, 285/300]
