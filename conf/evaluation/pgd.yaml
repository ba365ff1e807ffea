suite: pgd
