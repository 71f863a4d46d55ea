"""How well a model predicts some rows: actual against expected, scores and rankings."""
