# @package _global_
# Robust self-training on random rotations and shifts
defaults:
  - rst_pgd_at
  - _self_
  - override /threat: spatial
  - override /model: wrn40_2
  - override /attack: random_transform
