# PGD from anywhere in the ball, with BatchNorm in train mode, as Rice et al. 2020 run it.
name: pgd
start: uniform
batch_statistics: true
