"""From the top-k lists of a search to a model's answers.

``processor`` applies corrections, reranking, the no-match threshold and a one-to-one assignment.
``fitting`` fits all of those to a solved problem; ``margins`` and ``decoys`` are the threshold's.
"""
