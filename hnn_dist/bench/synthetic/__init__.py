"""Generated vectors and text of any size."""
