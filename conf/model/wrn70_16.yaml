architecture: wrn
depth: 70
width: 16
