"""The one error that users see."""


class InputError(ValueError):
    """A bad input, file or checkpoint. The message says what came, what is needed and what to do."""
