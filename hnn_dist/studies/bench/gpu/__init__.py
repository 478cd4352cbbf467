"""``hnn-dist bench gpu``: the checks and timings of the GPU path."""
