# @package _global_
# Minutes on two CPU cores. So short a training gains more from many small steps than from a larger network.
defaults:
  - override /model: wrn10_1

model:
  normalize: true
schedule:
  epochs: ${oc.select:baseline.epochs,10}
  epoch_size: ${oc.select:baseline.epoch_size,15360}
  batch_size: ${oc.select:baseline.batch_size,32}
teacher:
  schedule:
    epochs: 10
    epoch_size: 15360
    batch_size: 32
    learning_rate: 0.04
    weight_decay: 5e-3
attack:
  steps: 2
awp:
  start_epoch: 1
selection:
  steps: 10
evaluation:
  examples: 2000
  steps: 10
  restarts: 1
  diagnostic_examples: 200
  draws: 1000
  early_stop: true
