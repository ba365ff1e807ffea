# @package _global_
# Minutes on two CPU cores.
schedule: &length
  epochs: 10
  epoch_size: 15360
teacher:
  schedule: *length
attack:
  steps: 2
selection:
  steps: 10
evaluation:
  examples: 2000
  diagnostic_examples: 200
  draws: 1000
  early_stop: true

scaling:
  # So short a training gains more from many small steps than from a larger network.
  gpu_recipes:
    model: {architecture: wrn, depth: 10, width: 1, normalize: true}
    schedule:
      batch_size: 32
    teacher:
      schedule: {batch_size: 32, learning_rate: 0.04, weight_decay: 5e-3}
  where_pgd_evaluates:
    evaluation: {steps: 10, restarts: 1}
