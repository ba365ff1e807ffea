architecture: wrn
depth: 16
width: 4
