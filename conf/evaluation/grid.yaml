# Rotations and shifts on a grid of 775 points.
suite: grid
