"""The exception for mistakes that the user can fix."""

from dj_resources.control_codes import printable_lines
from dj_resources.signed_urls import without_signatures


class UserError(Exception):
    """A problem in the user's recipe, data or environment, which is shown as a message without a traceback.

    The message should say where the problem is, what is wrong, and what to do about it.
    """

    def __str__(self) -> str:
        """A message quotes files, URLs and servers, and may be printed by Dagster or any program."""
        return printable_lines(without_signatures(super().__str__()))


class FileGone(UserError):
    """A file that was there a moment ago has been deleted or moved."""
