# @package _global_
# Stability training: TRADES against Gaussian noise, certified by randomised smoothing
defaults:
  - trades
  - _self_
  - override /attack: gaussian
  - override /evaluation: certify

threat:
  epsilon: 2/255
schedule:
  epochs: 800
evaluation:
  sigma: ${attack.sigma}
