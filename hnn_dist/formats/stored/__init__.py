"""What a run stores, each with a format version."""
