"""The `glmkit` command."""

from glmkit.cli.app import main

__all__ = ["main"]
