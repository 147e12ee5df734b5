"""The errors that this package raises."""

from leakcheck.redaction import redact


class UnavailableError(Exception):
    """An interpreter or environment cannot be had. The message is for the user, as it stands."""

    def __init__(self, message: str) -> None:
        super().__init__(redact(message))


class ClosedIndexError(UnavailableError):
    """Closed to us, but uv may get in: by its cache, a keyring or a client certificate."""
