"""The parts of an expression that MySQL and MariaDB need in a form of their own."""

from forestkit.data.tables.cells import Kind


def text(value: str) -> str:
    """A literal that depends neither on the connection's character set nor on whether backslashes escape."""
    is_plain = value.isascii() and value.isprintable() and not set(value) & set("\\'")
    return f"_utf8mb4'{value}'" if is_plain else f"_utf8mb4 X'{value.encode().hex()}'"


def guard(name: str, kind: Kind, message: str) -> str:
    """Numbers and times have the binary character set. A query cannot raise an error, but an overflow quotes itself."""
    return f"WHEN CHARSET({name}) <> 'binary' AND EXP(1000 * LENGTH(CONCAT({message}, {name}))) THEN NULL"
