# PGD from anywhere in the ball.
name: pgd
start: uniform
