# The attack of RSLAD and AdaAD, whose 10 steps have a size of 2/255 at ε = 8/255.
name: pgd
relative_step: 2.5/${.steps}
