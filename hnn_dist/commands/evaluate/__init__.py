"""``hnn-dist evaluate``: measure results that exist already."""
