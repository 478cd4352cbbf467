"""From ranked targets to a model's answers: corrections, reranking and thresholds."""
