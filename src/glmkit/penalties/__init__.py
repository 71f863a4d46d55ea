"""The terms that can be added to a loss, each behind the interface of `solver.penalty`."""
