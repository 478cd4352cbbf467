"""Translation-invariant LSA: weightings, dictionary matrices and the Lanczos solver."""
