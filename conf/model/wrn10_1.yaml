architecture: wrn
depth: 10
width: 1
