suite: grid
