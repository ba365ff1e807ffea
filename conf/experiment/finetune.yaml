# @package _global_
# Fine-tune a pretrained network on your photographs: data.path=FOLDER, and pool.path=FOLDER if you have unlabelled ones
defaults:
  - override /data: custom
  - override /pool: files
  - override /model: timm
  - override /teacher: auto
  - override /threat: linf_small
  - override /attack: nfgsm_finetune
  - override /evaluation: fast

sized_for: cpu
data:
  image_size: 96
  channels: 3
model:
  backbone: resnet18.tv_in1k
  pretrained: true
  from_teacher: auto

# 1. The teacher is a frozen backbone, by whose features the labels spread over the pool. These keys are for
# teacher=scratch, which fine-tunes the student's network on the labelled images, and which a run without a pool has.
teacher:
  augment: [strong]
  label_smoothing: 0.1
  test_examples: 16
  schedule:
    epochs: ${schedule.epochs}
    epoch_size: 400
    batch_size: 32
    optimizer: adamw
    learning_rate: 3e-4
    weight_decay: 0.05
    shape: linear
    warmup: 0.1
    hold: 0.3

# 2. Its probabilities, sharpened, label the pool.
pool:
  role: if_given
  soft: true
  mirror: true
  temperature: 0.5

# 3. The student trains against a one-step attack. With teacher=scratch it starts from the teacher's weights.
objective:
  name: madry
  lambda_robust: batch
schedule:
  epochs: 8
  epoch_size: 1760
  batch_size: 32
  pool_fraction: 0.9375
  optimizer: adamw
  learning_rate: 8e-4
  weight_decay: 0.05
  shape: linear
  warmup: 0.05
  hold: 0.3

# 4. A large network is costly to attack, so nothing is attacked during the training but the overfitting check's images.
evaluation:
  diagnostic_examples: 0
watch:
  examples: 0
