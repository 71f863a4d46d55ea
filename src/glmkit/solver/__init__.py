"""Newton's method, with its starting values, rank, separation and boundary maxima."""
