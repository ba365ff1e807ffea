"""Speed-ups that change no result: folding, Winograd convolutions, compiling and graph replay."""
