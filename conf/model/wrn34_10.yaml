architecture: wrn
depth: 34
width: 10
