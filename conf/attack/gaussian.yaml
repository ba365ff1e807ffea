# Noise in place of an attack: with TRADES, stability training.
name: gaussian
