"""``hnn-dist bench gpu``: check and time every GPU path."""
