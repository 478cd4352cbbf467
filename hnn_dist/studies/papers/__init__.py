"""``hnn-dist paper``: the papers' experiments that no ordinary command covers."""
