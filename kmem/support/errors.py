"""The one error that kmem raises on purpose."""


class KmemError(ValueError):
    """Something the user can put right. Commands print the message alone, without a traceback."""
