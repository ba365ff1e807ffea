# All of AutoAttack: the figure to publish.
suite: autoattack
