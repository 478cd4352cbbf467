"""Made-up languages of any size, whose right answers are known."""
