# @package _global_
# Standard training on labelled and pseudo-labelled images
pool:
  role: pseudo_labelled
objective:
  lambda_natural: 0.9
# The paper's PGD runs beside the default suite, so that its count can be compared with the published one.
evaluation:
  steps: 40
  restarts: 5
