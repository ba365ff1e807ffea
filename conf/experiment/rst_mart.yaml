# @package _global_
# Robust self-training with MART
defaults:
  - mart
  - _self_

pool:
  role: pseudo_labelled
  prefer_shipped: true
