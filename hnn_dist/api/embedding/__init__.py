"""The TI-LSA job: count, decompose, grow."""
