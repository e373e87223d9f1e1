"""The exception that stops a fingerprint from being worked out."""


class StaleInput(Exception):
    """A result or a file's hash that a fingerprint is made from has not been computed yet."""
