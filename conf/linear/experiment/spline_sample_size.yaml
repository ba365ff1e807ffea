# @package _global_
# The effect of augmentation and of RST as the training set grows, sampled and exact
defaults:
  - /linear/staircase
  - _self_

name: spline_sample_size
staircase:
  delta: 0.01
sizes: [22, 30, 35, 40, 50, 80, 100, 200, 300, 400, 500, 1000]
trials: 2000
unlabelled: null
exact: true
