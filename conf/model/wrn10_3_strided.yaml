# For short trainings: the stem halves the image, which leaves a quarter of WRN-10-3's arithmetic.
architecture: wrn
depth: 10
width: 3
stem: strided
activation: silu
normalize: true
