# @package _global_
# The paper at CPU size. It is the one budget that also changes the optimiser, to Muon, and the attack, to one step.

# In batches of 64 these are 1,500 steps, in which a network learns to fit 1,250 labels of CIFAR-10.
schedule: &length
  epochs: 10
  epoch_size: 9600
teacher:
  schedule: *length
selection:
  steps: 10
watch:
  min_interval: 48000
evaluation:
  examples: 1000
  diagnostic_examples: 100
  draws: 1000
  early_stop: true

scaling:
  gpu_recipes:
    model: {architecture: whitening_net, width: 1}
    schedule: &muon
      batch_size: 64
      optimizer: muon
      learning_rate: 0.07
      fixed_norm: true
      momentum: 0.8
      nesterov: true
      weight_decay: 0
      shape: linear
      warmup: 0
      hold: 0.2
    teacher:
      schedule: *muon
    # An experiment's own step is meant for its own number of steps.
    attack: {steps: 2, step_size: null, relative_step: null, batch_statistics: false}
  # One step is enough under ℓ∞ and ℓ2. Under other threats, PGD stays.
  in_place_of_pgd:
    attack: {name: nfgsm, noise: 0.5, ramp: 0.1}
  where_pgd_evaluates:
    evaluation: {steps: 10, restarts: 1}
