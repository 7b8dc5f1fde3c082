"""The errors that distexec itself raises."""


class UsageError(ValueError):
    """A wrong call, an unusable file or a broken set-up. The message is one line, and names the cure."""


class InternalError(RuntimeError):
    """One of distexec's own checks failed: a bug in distexec, or in a pass that the user registered."""
