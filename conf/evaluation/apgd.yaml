# The first two attacks of AutoAttack.
suite: apgd
