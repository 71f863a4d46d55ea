"""The smoothness of penalized terms, chosen by restricted maximum likelihood (REML)."""
