# The cheapest PGD that holds up in a long training, with a warm-up of ε.
name: pgd
steps: 2
start: uniform
relative_step: 0.75
ramp: 0.1
