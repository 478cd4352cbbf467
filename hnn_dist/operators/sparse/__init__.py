"""TI-LSA's sparse operator, cut by rows over the members of a team."""
