name: linf
epsilon: 2/255
