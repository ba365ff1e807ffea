architecture: preact_resnet
depth: 18
