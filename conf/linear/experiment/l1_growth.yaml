# @package _global_
# Theorem 4: the harm to the minimum-ℓ1 interpolant grows with the dimension
name: l1_growth
repeats: [10, 20, 50, 100, 200, 500, 1000]
delta: 0.5
samples_per_repeat: 1
