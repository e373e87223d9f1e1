"""The exception for mistakes that the user can fix."""


class UserError(Exception):
    """A problem in the user's recipe, data or environment, which is shown as a message without a traceback.

    The message should say where the problem is, what is wrong, and what to do about it.
    """
