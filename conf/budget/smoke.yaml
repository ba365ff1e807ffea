# @package _global_
# Seconds: shows that everything runs, and learns next to nothing.
defaults:
  - override /model: wrn10_1

schedule:
  epochs: ${oc.select:baseline.epochs,2}
  epoch_size: ${oc.select:baseline.epoch_size,128}
  batch_size: ${oc.select:baseline.batch_size,32}
teacher:
  schedule:
    epochs: 2
    epoch_size: 128
    batch_size: 32
attack:
  steps: 2
awp:
  start_epoch: 1
selection:
  steps: 2
watch:
  examples: 16
  steps: 2
  min_interval: 0
evaluation:
  examples: 32
  steps: 2
  restarts: 1
  diagnostic_examples: 16
  draws: 200
