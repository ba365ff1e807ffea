# Common corruptions, for rst.evaluate: data.path names the folder CIFAR-10-C or CIFAR-100-C.
suite: corruptions
