"""Users' text, made safe to show."""


def printable(text: str) -> str:
    """Spells out control characters, which a terminal would obey and XML forbids, and those that reorder text."""
    return text if text.isprintable() else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
