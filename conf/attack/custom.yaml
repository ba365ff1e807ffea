# Your own search: attack=custom attack._target_=package.Class +attack.arguments.key=value
name: custom
_target_: ???
