"""A receipt in words."""

from outlay.display import text, tree
from outlay_protocol.status import Receipt, Spend


def rows(receipt: Receipt) -> list[tuple[str, Spend]]:
    """Each run, with what it and its descendants spent."""
    return [
        (f"{guides}{run.id} {text.one_line(run.title)}", run.total)
        for guides, run in tree.outline(receipt.runs)
    ]


def figures(spend: Spend) -> list[str]:
    """Exact, so that the rows add up."""
    usd = "unknown" if spend.usd is None else f"${spend.usd}"
    return [f"{spend.calls:,}", f"{spend.tokens:,}", usd]


def footer(receipt: Receipt) -> list[str]:
    total = receipt.total
    counts = {
        "input": total.uncached_input,
        "cache reads": total.cache_read,
        "cache writes": total.cache_write,
        "output": total.output,
        "estimated": total.estimated_tokens,
    }
    kinds = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
    lines = [f"Tokens: {kinds or 'none'}"]
    if receipt.cache_hit_percent is not None:
        lines.append(f"Cache hit rate: {receipt.cache_hit_percent}%")
    lines += [f"Raised: {one.text}" for one in receipt.raises]
    lines += [f"Changed: {path}" for path in receipt.files_changed]
    return list(map(text.one_line, lines))


def sections(receipt: Receipt) -> list[tuple[str, list[tuple[str, Spend]]]]:
    by_cause = [*receipt.causes.items(), ("total", receipt.total)]
    return [("By run", rows(receipt)), ("By cause", by_cause)]


HEADINGS = ["calls", "tokens", "dollars"]


def as_text(receipt: Receipt) -> str:
    table = []
    for heading, spends in sections(receipt):
        table += [[heading, *HEADINGS], *([name, *figures(one)] for name, one in spends), [""] * 4]
    return "\n".join([text.table(table), *footer(receipt)])
