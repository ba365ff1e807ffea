architecture: wrn
depth: 40
width: 2
