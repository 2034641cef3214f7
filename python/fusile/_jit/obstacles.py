"""What can stand in the way of a trace. Each message is the cause, as a noun phrase."""

from fusile._graph.value import Lacking as Lacking


class Untraceable(Exception):
    """No trace can stand for a call that comes this way, so the function itself is called."""


class Mishap(Untraceable):
    """The cause lies in this call alone, as an index out of range does."""


class TooFine(Untraceable):
    """The work between steps would not pay for them, whichever way a call goes."""
