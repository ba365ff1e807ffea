# @package _global_
# Training on the worst of ten rotations and shifts
defaults:
  - pgd_at
  - _self_
  - override /threat: spatial
  - override /model: wrn40_2
