# @package _global_
# Stability training: TRADES against Gaussian noise, certified by randomised smoothing
defaults:
  - trades
  - _self_
  - override /threat: linf_small
  - override /attack: gaussian
  - override /evaluation: certify

schedule:
  epochs: 800
