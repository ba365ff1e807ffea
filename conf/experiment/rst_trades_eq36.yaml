# @package _global_
# rst_trades as Eq 36 prints it: the KL turned round, against the teacher
pool:
  role: pseudo_labelled
objective:
  name: trades
  beta: 0.5
  lambda_natural: 0.9
  lambda_robust: ${.lambda_natural}
  kl: perturbed_first
  reference: teacher
# The paper's PGD runs beside the default suite, so that its count can be compared with the published one.
evaluation:
  steps: 40
  restarts: 5
