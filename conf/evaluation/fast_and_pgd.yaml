# The errors that fast or PGD finds, with PGD's own figure beside them to compare with papers.
suite: fast_and_pgd
