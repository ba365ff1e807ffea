# N-FGSM for a short training: less noise, and a warm-up of ε.
name: nfgsm
noise: 0.5
ramp: 0.1
