"""TI-LSA's sparse operator, sharded over the workers."""
