"""From a formula and a table to an estimate, and from an estimate to predictions."""
