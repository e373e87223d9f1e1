"""The exception that says that a fingerprint, the hash of all that a result depends on, cannot be worked out yet."""


class StaleInput(Exception):
    """A result or a file's hash that a fingerprint is made from has not been computed yet."""
