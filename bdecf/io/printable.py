"""Text from users' files, made safe to show."""


def plain(text: object) -> str:
    r"""Text with its control characters spelled out, so that a terminal shows them.

    >>> print(plain("\x1b[31mred\n"))
    \x1b[31mred\n
    """
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))
