architecture: resnet
depth: 50
