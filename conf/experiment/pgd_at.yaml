# @package _global_
# Adversarial training on the labelled set
objective:
  name: pgd_at
# The paper's PGD runs beside the default suite, so that its count can be compared with the published one.
evaluation:
  steps: 40
  restarts: 5
