suite: autoattack
