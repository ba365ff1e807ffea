# PGD, unless the budget prefers a cheaper attack for this threat
name: ${oc.select:preferred.${threat.name}.attack.name,pgd}
noise: ${oc.select:preferred.${threat.name}.attack.noise,null}
ramp: ${oc.select:preferred.${threat.name}.attack.ramp,0}
