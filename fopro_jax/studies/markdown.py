"""The tables that studies print."""

from collections.abc import Sequence


def markdown_table(header: Sequence[str], *body: Sequence[str]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *body, strict=True)]
    lines = [header, ["-" * width for width in widths], *body]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
