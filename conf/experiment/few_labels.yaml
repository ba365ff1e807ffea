# @package _global_
# Robust self-training from few labels, in a few CPU minutes. schedule.epochs scales teacher and student together
defaults:
  - override /model: slim_whitening_net
  - override /pool: heldout
  - override /attack: nfgsm_short
  - override /evaluation: fast

sized_for: cpu

# The teacher's augmentation has its own shifts, and the student sees each pool image too rarely to need any.
data:
  crop_padding: 0

# 1. The teacher learns the labelled images under strong augmentation. Plain images then set its BatchNorm statistics.
teacher:
  augment: [strong]
  label_smoothing: 0.1
  recalibrate: true
  schedule:
    epochs: ${schedule.epochs}
    epoch_size: 7680
    batch_size: 64
    optimizer: muon
    learning_rate: 0.1
    momentum: 0.7
    weight_decay: 0
    fixed_norm: true
    shape: linear
    hold: 0.2

# 2. Its probabilities, sharpened, label the pool. With pool=none the student has the labelled images alone.
pool:
  role: if_given
  soft: true
  mirror: true
  temperature: 0.5

# 3. The student starts from the teacher's weights, and trains against a one-step attack.
model:
  from_teacher: auto
objective:
  name: madry
  lambda_robust: batch
schedule:
  epochs: 10
  epoch_size: 9600
  batch_size: 64
  pool_fraction: 0.9375
  optimizer: muon
  learning_rate: 0.035
  momentum: 0.8
  weight_decay: 0
  fixed_norm: true
  shape: linear
  hold: 0.2

# 4. The evaluation. Standard accuracy is always on the whole test set.
evaluation:
  examples: 2000
  diagnostic_examples: 100
watch:
  examples: 128
  min_interval: 40000
