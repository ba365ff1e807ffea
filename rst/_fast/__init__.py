"""Speed-ups that change no result: folding, compiling and graph replay."""
