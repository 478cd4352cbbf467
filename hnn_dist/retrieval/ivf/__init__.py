"""The same reductions, estimated with an inverted-file index."""
