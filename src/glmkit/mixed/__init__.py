"""Mixed models: the likelihood with normal random effects integrated out, and its maximum."""
