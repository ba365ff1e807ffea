# @package _global_
# Seconds: shows that everything runs, and learns next to nothing.
schedule: &length
  epochs: 2
  epoch_size: 128
  batch_size: 32
teacher:
  schedule: *length
attack:
  steps: 2
selection:
  steps: 2
watch:
  examples: 16
  steps: 2
  min_interval: 0
evaluation:
  examples: 32
  diagnostic_examples: 16
  draws: 200

scaling:
  gpu_recipes:
    model: {architecture: wrn, depth: 10, width: 1}
  where_pgd_evaluates:
    evaluation: {steps: 2, restarts: 1}
