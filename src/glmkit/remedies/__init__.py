"""Changes that mend a model: which to try, how each is judged, and the search among them."""
