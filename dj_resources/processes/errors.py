"""The exceptions of worker processes."""


class ProcessCrash(Exception):
    """A worker process died. The message says what it was running and how it ended, and the runner adds the piece."""


class NeedsMainProcess(BaseException):
    """Code cannot run in a worker process. The message says why, and follows "because".

    Without a message the user is not warned, as for a model, which loses nothing by staying.

    It is no `Exception`, so that an `except` in a user's code does not take it for an error of its own.
    """
