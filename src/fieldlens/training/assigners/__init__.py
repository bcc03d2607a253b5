"""Label assignment: which points are to predict which objects."""
