# Noise of 2 ε and one step of ε, not projected back into the ball.
name: nfgsm
