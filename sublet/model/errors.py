"""The error that is meant for a person to read."""


class SubletError(Exception):
    """Bad input or configuration. The message names the cause and the remedy."""


def quoted(value: object, longest: int = 80) -> str:
    """A user's value for a message: escaped, and short whatever was sent."""
    text = repr(value)
    return text if len(text) <= longest else f"{text[:longest]}..."
