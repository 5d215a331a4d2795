"""The errors that a person can act on; the CLI prints each as one line."""


class LastlapError(Exception):
    """Something outside the program is wrong, and the message says what."""


class FormatError(LastlapError):
    """A file, message or value does not follow its format."""


class UnreachableError(LastlapError):
    """The controller or the scheduler gave no usable answer."""


def cause_of(error: Exception) -> str:
    """One line, without the number that Python puts before a file's error."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error)
