# With threat=spatial: one random rotation and shift, in place of the worst of ten.
name: pgd
tries: 1
