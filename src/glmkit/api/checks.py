"""What `check` returns."""


class Checks:
    pass
