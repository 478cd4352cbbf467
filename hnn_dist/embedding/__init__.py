"""Translation-invariant LSA, and spaces that several languages share."""
