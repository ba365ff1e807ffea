# Your own suite: evaluation=custom evaluation._target_=package.Class +evaluation.arguments.key=value
_target_: ???
