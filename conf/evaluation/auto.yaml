# What the experiment or budget prefers for this threat; else pgd, or grid for threat=spatial.
suite: ${oc.select:preferred.${threat.name}.suite,auto}
