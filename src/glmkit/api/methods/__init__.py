"""The attributes and methods of a fit, by subject. `Fit` joins them."""
