# @package _global_
# MART (Wang et al. 2020) on the labelled set
objective:
  name: mart
