"""Making text from a folder or a user safe to show. It imports nothing slow."""

import re

# Control codes, line separators, marks that reverse the direction of text, and lone surrogates.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text`, with whatever a terminal would obey spelled out as Python spells it."""
    return UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)
