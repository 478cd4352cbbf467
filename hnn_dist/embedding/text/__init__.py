"""From corpora to co-occurrence counts and translation tables."""
