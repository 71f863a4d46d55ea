"""Results as text and as JSON. This layer draws; it never computes."""
