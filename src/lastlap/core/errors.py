"""The errors that a person can act on; the CLI prints each as one line."""


class LastlapError(Exception):
    """Something outside the program is wrong, and the message says what."""


class FormatError(LastlapError):
    """A file, message or value does not follow its format."""


class UnreachableError(LastlapError):
    """The controller or the scheduler gave no usable answer."""
