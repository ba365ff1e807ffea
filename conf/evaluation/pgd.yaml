# The paper's PGD on cross-entropy. It overstates robustness.
suite: pgd
