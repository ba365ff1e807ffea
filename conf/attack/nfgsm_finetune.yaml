# N-FGSM for a pretrained network, which needs a longer warm-up of ε to keep what it has learnt.
name: nfgsm
noise: 0.5
ramp: 0.2
