# @package _global_
# Robust self-training on the worst of ten rotations and shifts
defaults:
  - rst_pgd_at
  - _self_
  - override /threat: spatial
  - override /model: wrn40_2
