# The usual radius on CIFAR-10.
name: l1
epsilon: 12
