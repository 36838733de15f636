"""The exceptions that gengap raises for errors a user can fix, and helpers for their messages."""

import difflib
import traceback
from collections.abc import Iterable
from typing import Any, Self


class GengapError(Exception):
    """An error in the user's input or environment. The message is sufficient to fix it."""

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickling drops tracebacks, so the traceback leaves a worker process as text.
        cause = FormattedTracebackError(self) if self.__traceback__ else self.__cause__
        return _unpickle_error, (type(self), self.args, vars(self), cause)


class SettingsError(GengapError):
    """A study key or an option is invalid."""


class UnknownNameError(GengapError):
    """A name is not one of the valid names. The message suggests the closest one."""

    def __init__(self, kind: str, name: str, valid_names: Iterable[str]) -> None:
        super().__init__(format_unknown_name(kind, name, valid_names))


class AmbiguousInputError(GengapError):
    """The input has several possible meanings. The message names the option that selects one."""


class InputLimitError(GengapError):
    """The input exceeds a documented limit."""


class DownloadError(GengapError):
    """A file could not be downloaded, or does not have the expected hash."""


class StudyConflictError(GengapError):
    """New results are incompatible with the stored study of the same name."""


class UntrustedModelError(GengapError):
    """Loading a stored model would run code or open a file that `trust` does not list."""


class JobError(GengapError):
    """One or more jobs failed. `__cause__` has their tracebacks."""

    @classmethod
    def from_failure(cls, job_name: object, cause: GengapError) -> Self:
        error = cls(f"{job_name}: {cause}")
        error.__cause__ = cause
        return error


class FormattedTracebackError(Exception):
    """An exception's traceback as text. It can be pickled, and keeps no frame's locals alive."""

    def __init__(self, error: BaseException | str) -> None:
        super().__init__(
            error if isinstance(error, str) else "\n" + "".join(traceback.format_exception(error))
        )


def _unpickle_error(
    error_type: type[GengapError],
    args: tuple,
    attributes: dict[str, Any],
    cause: BaseException | None,
) -> GengapError:
    error = error_type.__new__(error_type)  # subclasses have different constructor parameters
    error.args, error.__cause__ = args, cause
    vars(error).update(attributes)
    return error


def format_unknown_name(kind: str, name: str, valid_names: Iterable[str]) -> str:
    """Return a message that `name` is unknown, with the closest valid name and the valid names."""
    by_casefold = {valid_name.casefold(): valid_name for valid_name in valid_names}
    message = f"Unknown {kind} '{name}'."
    if not by_casefold:
        return f"{message} There are none yet."
    if matches := difflib.get_close_matches(name.casefold(), by_casefold, n=1, cutoff=0.5):
        message += f" Did you mean '{by_casefold[matches[0]]}'?"
    return f"{message} Choose from: {format_truncated_list(by_casefold.values(), max_count=24)}."


def format_truncated_list(values: Iterable[object], max_count: int = 3) -> str:
    """Join the first `max_count` values with commas, and append the count of the rest."""
    texts = [str(value) for value in values]
    suffix = f" and {len(texts) - max_count:,} more" if len(texts) > max_count else ""
    return ", ".join(texts[:max_count]) + suffix


def pluralize(count: int, noun: str) -> str:
    """Format a count with its noun: "1 image", "2,000 images"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
