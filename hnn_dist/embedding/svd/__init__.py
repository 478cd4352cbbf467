"""Block Lanczos on a sparse operator that is sharded by rows."""
