"""The mathematics of bringing two sets of vectors into one space."""
