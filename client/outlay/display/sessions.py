"""A list of sessions as rows."""

from outlay.display import text
from outlay_protocol.status import SessionSummary


def row(one: SessionSummary, *, with_directory: bool) -> list[str]:
    title = f"{one.title} · {one.directory}" if with_directory else one.title
    used = text.tokens(one.used.tokens), text.dollars(one.used.usd)
    return [one.session, one.state, text.moment(one.updated_at), *used, text.one_line(title)]
