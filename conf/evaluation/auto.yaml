# pgd, or grid for threat=spatial.
suite: auto
