architecture: resnet
depth: 18
