# fast, or fast_and_pgd if one of PGD's keys is set; grid for threat=spatial.
suite: auto
