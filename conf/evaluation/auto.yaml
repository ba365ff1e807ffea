suite: auto
