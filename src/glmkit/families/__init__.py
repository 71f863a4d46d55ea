"""Links, and each family's likelihood on the scale of the linear predictor."""
