# @package _global_
# Robust self-training on 8×8 digits with 100 labels, in a minute or two
defaults:
  - rst_trades
  - _self_
  - override /data: digits
  - override /pool: heldout
  - override /model: wrn10_1
  - override /threat: linf_digits
  - override /attack: pgd_3_steps

sized_for: cpu
data:
  subsample: 12.97
schedule:
  epochs: 10
  epoch_size: 3840
  batch_size: 64
teacher:
  schedule:
    epochs: 10
    epoch_size: 2560
    batch_size: 64
watch:
  min_interval: 0
