"""The arithmetic on one block: a NumPy and CuPy reference, and tuned CPU and GPU versions."""
