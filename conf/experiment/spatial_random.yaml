# @package _global_
# Training on random rotations and shifts
defaults:
  - pgd_at
  - _self_
  - override /threat: spatial
  - override /model: wrn40_2
  - override /attack: random_transform
