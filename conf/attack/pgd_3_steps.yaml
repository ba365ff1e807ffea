name: pgd
steps: 3
