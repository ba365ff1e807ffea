"""Tables, figures and W&B dashboards from finished runs. Private: `python -m rst.report` is the interface.

`study.read_study` is the place to start reading. It takes these steps:

1. `runs` reads each folder's report.json, and `progress` the logs of sweeps.
2. `models` collects the evaluations of each trained model, and `groups` the models that differ in the seed alone.
3. `scores` makes the one pandas frame from which all else is computed. It has a row for each accuracy, with the run,
   the group, the seed and the `Measure`, which says how that accuracy was measured.
4. `panels` splits the frame into the parts that belong in one table, and averages each over seeds. `columns` decides
   which measures share a column, and `pairs` joins each row to its baseline's.
5. `tables` and `charts` make what the reader sees of each panel, and `output` writes it.
"""

__all__: list[str] = []
