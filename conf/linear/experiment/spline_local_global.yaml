# @package _global_
# Figure 8: a nearby extra point mixes local and global directions; a far one does not
defaults:
  - /linear/staircase
  - _self_

name: spline_local_global
staircase:
  weights: uniform
  delta: 0.5
train: [0, 1]
added: [1.5, 5]
global_direction: 3
local_direction: null
