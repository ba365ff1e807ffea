# @package _global_
# Standard training, with the teacher's recipe
model:
  normalize: true
schedule:
  epochs: ${teacher.schedule.epochs}
  epoch_size: ${teacher.schedule.epoch_size}
  batch_size: ${teacher.schedule.batch_size}
  optimizer: ${teacher.schedule.optimizer}
  learning_rate: ${teacher.schedule.learning_rate}
  adamw_rate: ${teacher.schedule.adamw_rate}
  shape: ${teacher.schedule.shape}
  warmup: ${teacher.schedule.warmup}
  hold: ${teacher.schedule.hold}
  milestones: ${teacher.schedule.milestones}
  drop: ${teacher.schedule.drop}
  momentum: ${teacher.schedule.momentum}
  nesterov: ${teacher.schedule.nesterov}
  weight_decay: ${teacher.schedule.weight_decay}
  fixed_norm: ${teacher.schedule.fixed_norm}
  decay_batchnorm: ${teacher.schedule.decay_batchnorm}
  _target_: ${teacher.schedule._target_}
  arguments: ${teacher.schedule.arguments}
# The paper's PGD runs beside the default suite, so that its count can be compared with the published one.
evaluation:
  steps: 40
  restarts: 5
