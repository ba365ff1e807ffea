# A uniform start, one step of 1.25 ε, and back into the ball.
name: fgsm
