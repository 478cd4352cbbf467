"""What one run writes for another to read."""
