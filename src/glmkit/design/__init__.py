"""From a formula and columns to the products Xb, X'u and X'WX."""
