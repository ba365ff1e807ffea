# Randomised smoothing: a proof of robustness, for a network that was trained under noise.
suite: certify
