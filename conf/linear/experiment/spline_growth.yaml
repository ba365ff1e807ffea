# @package _global_
# Theorem 3: the harm of augmentation grows with the number of stairs
name: spline_growth
stairs: [16, 32, 64, 128, 256, 512]
c: 0.5
epsilon: 0.25
trials: 2000
