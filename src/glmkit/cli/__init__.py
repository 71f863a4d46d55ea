"""The `glmkit` command."""

from glmkit.cli.app import main, run

__all__ = ["main", "run"]
