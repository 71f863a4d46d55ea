"""`python -m glmkit`."""

from glmkit.cli import main

raise SystemExit(main())
