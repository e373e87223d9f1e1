"""Words the errors that the user can mend."""

from collections.abc import Sequence

from dj_resources.errors import UserError


def describe_error(error: UserError | OSError) -> str:
    """Return the message for an error that the user can mend. It leaves out an `OSError`'s `[Errno N]`."""
    if not isinstance(error, OSError) or not error.strerror:
        return str(error)
    if error.filename:
        return f"{error.filename}: {error.strerror}"
    return error.strerror


def raise_failures(errors: Sequence[Exception], *last_lines: str) -> None:
    """Raise one `UserError` with each distinct message, if there are any. A bug is raised as it is, for its traceback.

    Its cause is what caused the first error, so that a debugger can reach an exception in the user's own code.
    """
    messages = []
    for error in errors:
        if not isinstance(error, UserError | OSError):
            raise error
        messages.append(describe_error(error))
    if errors:
        raise UserError("\n".join(dict.fromkeys([*messages, *last_lines]))) from _original_exception(errors[0])


def _original_exception(error: BaseException | None) -> BaseException | None:
    from dj_assets.settings import RecipeError  # It loads Pydantic, which `--help` does without.

    while isinstance(error, UserError | RecipeError):
        error = error.__cause__ or error.__context__
    return error
