# For trainings of a few minutes: a narrower whitening_net which, once trained, averages an image and its mirror.
architecture: slim_whitening_net
width: 1
mirror: true
