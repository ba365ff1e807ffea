# @package _global_
# Standard training, with the teacher's recipe
baseline: ${teacher.schedule}
model:
  normalize: true
schedule:
  epochs: ${baseline.epochs}
  epoch_size: ${baseline.epoch_size}
  batch_size: ${baseline.batch_size}
  optimizer: ${baseline.optimizer}
  learning_rate: ${baseline.learning_rate}
  adamw_rate: ${baseline.adamw_rate}
  shape: ${baseline.shape}
  warmup: ${baseline.warmup}
  hold: ${baseline.hold}
  milestones: ${baseline.milestones}
  drop: ${baseline.drop}
  momentum: ${baseline.momentum}
  nesterov: ${baseline.nesterov}
  weight_decay: ${baseline.weight_decay}
  decay_batchnorm: ${baseline.decay_batchnorm}
  _target_: ${baseline._target_}
  arguments: ${baseline.arguments}
