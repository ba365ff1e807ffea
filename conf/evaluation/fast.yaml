# A margin attack that works only where an error is near. Close to apgd, at a small share of its cost.
suite: fast
