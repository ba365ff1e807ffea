# PGD, unless budget=sprint puts one step in its place.
name: pgd
