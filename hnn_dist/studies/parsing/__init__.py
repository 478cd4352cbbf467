"""A small greedy dependency parser, as a test of whether word vectors carry across languages."""
