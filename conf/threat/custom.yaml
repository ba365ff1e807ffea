# Your own subclass of rst.attacks.Ball: threat=custom threat._target_=package.Class threat.epsilon=0.1
name: custom
_target_: ???
epsilon: ???
