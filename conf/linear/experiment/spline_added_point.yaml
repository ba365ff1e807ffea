# @package _global_
# Figure 7: the harm of each single added point, and the fits after two of them
defaults:
  - /linear/staircase
  - _self_

name: spline_added_point
train: [0, 1, 2, 3, 4]
added: [3.5, 4.5]
