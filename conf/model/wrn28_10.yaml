architecture: wrn
depth: 28
width: 10
