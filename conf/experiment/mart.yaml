# @package _global_
# MART (Wang et al. 2020) on the labelled set
preferred:
  linf: {suite: fast}
  l2: {suite: fast}
objective:
  name: mart
  beta: 6
