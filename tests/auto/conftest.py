from forking import forked_workers  # noqa: F401
