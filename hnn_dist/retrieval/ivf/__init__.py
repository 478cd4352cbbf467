"""The same reductions and searches, estimated with an inverted-file (IVF) index."""
