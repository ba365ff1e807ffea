# @package _global_
# Figure 3: which directions of one extra point harm, in two dimensions
name: safe_directions
theta_star: [1, 0.2]
variances: [[1, 4], [1, 25]]
