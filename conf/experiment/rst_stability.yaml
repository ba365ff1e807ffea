# @package _global_
# Robust self-training with stability training (Carmon et al. 2019)
defaults:
  - stability
  - _self_

pool:
  role: pseudo_labelled
  prefer_shipped: true
