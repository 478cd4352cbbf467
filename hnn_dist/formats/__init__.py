"""Files in and out: vectors, dictionaries, corpora, lexicons and the HDF5 store."""
