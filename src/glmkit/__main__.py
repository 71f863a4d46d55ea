"""`python -m glmkit`."""

from glmkit.cli import run

raise SystemExit(run())
