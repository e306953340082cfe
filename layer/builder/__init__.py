"""Builds the Lambda layer. It runs before anything is installed, so it uses the standard library alone."""


class BuildError(Exception):
    """A failure whose message tells the user what to change."""
