# @package _global_
# The most accuracy for a few CPU minutes: a network with a strided stem, Muon, and one attack step.
defaults:
  - override /model: wrn10_2_strided

preferred:
  linf: &cheap
    attack: {name: nfgsm, noise: 1, ramp: 0.5}
    suite: fast
  l2: *cheap
attack:
  steps: 2
  tries: 3
  # An experiment's own step is meant for its own attack.
  step_size: null
  relative_step: null
  batch_statistics: false
schedule:
  epochs: ${oc.select:baseline.epochs,10}
  epoch_size: ${oc.select:baseline.epoch_size,4096}
  batch_size: ${oc.select:baseline.batch_size,64}
  optimizer: ${oc.select:baseline.optimizer,muon}
  learning_rate: ${oc.select:baseline.learning_rate,0.05}
  weight_decay: ${oc.select:baseline.weight_decay,0.05}
  nesterov: ${oc.select:baseline.nesterov,true}
  shape: ${oc.select:baseline.shape,linear}
  warmup: ${oc.select:baseline.warmup,0.03}
  hold: ${oc.select:baseline.hold,0.3}
teacher:
  # With few labels, the strided network makes a worse teacher than this one, which is also the laptop budget's.
  default_model: wrn10_1
  schedule:
    epochs: 10
    epoch_size: 15360
    batch_size: 32
    learning_rate: 0.04
    weight_decay: 5e-3
awp:
  start_epoch: 1
selection:
  steps: 10
watch:
  min_interval: 50000
evaluation:
  examples: 1000
  steps: 10
  restarts: 1
  diagnostic_examples: 100
  draws: 1000
  early_stop: true
