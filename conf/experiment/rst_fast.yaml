# @package _global_
# Robust self-training with the cheapest loss and attack that hold up; pool.path names the generated images
defaults:
  - override /pool: files
  - override /model: wrn28_6

preferred:
  linf: &cheap
    attack: {ramp: 0.1}
    suite: fast
  l2: *cheap
  # Held-out images always get a teacher, so its probabilities cost nothing more. Generated ones come with labels.
  soft_labels: {heldout: true}
model:
  activation: silu
  normalize: true
pool:
  role: pseudo_labelled
  prefer_shipped: true
  soft: ${oc.select:preferred.soft_labels.${pool.name},false}
objective:
  name: madry
  lambda_robust: batch
attack:
  steps: 2
  start: uniform
  relative_step: 0.75
schedule:
  epochs: 300
  batch_size: 1024
  pool_fraction: 0.8
  learning_rate: 0.3
  shape: one_cycle
  warmup: 0.025
  decay_batchnorm: false
averaging:
  decay: 0.995
