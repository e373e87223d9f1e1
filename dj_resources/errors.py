"""The exception for mistakes that the user can fix."""

from dj_resources.control_codes import printable_lines


class UserError(Exception):
    """A problem in the user's recipe, data or environment, which is shown as a message without a traceback.

    The message should say where the problem is, what is wrong, and what to do about it.
    """

    def __str__(self) -> str:
        """Escape control codes: a message quotes files and servers, and may be printed by Dagster or any program."""
        return printable_lines(super().__str__())
