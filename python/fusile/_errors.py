"""The exceptions, apart so that the native module can import them."""


class Error(Exception):
    """A model, an input or an option is wrong, or a run failed."""

    __module__ = "fusile"


class UnsupportedError(Error):
    """The request is valid, but beyond what Fusile does."""

    __module__ = "fusile"
