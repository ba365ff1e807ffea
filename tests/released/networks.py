from torch import nn


def linear(num_classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, num_classes))
