suite: apgd
