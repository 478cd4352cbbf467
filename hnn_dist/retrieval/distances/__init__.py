"""What the exact and the IVF distance matrix have in common."""
