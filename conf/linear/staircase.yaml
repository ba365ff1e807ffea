# @package _global_
preset: default
staircase:
  stairs: 10
  delta: 0.1
  epsilon: 0.5
  penalty: difference
  weights: skewed
  knot_spacing: null
  left_knots: null
  train_delta: null
