"""The wire formats. Each module has `encode`, `body` and a `Stream`."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from outlayd.config import Api
from outlayd.providers.formats import anthropic, chat, responses
from outlayd.providers.formats.assembly import Assembly
from outlayd.providers.messages import Message, Prefix
from outlayd.providers.models import Model


class Format(NamedTuple):
    path: str
    headers: Mapping[str, str]
    encode: Callable[[Model, Message], list[object]]
    body: Callable[[Model, Prefix, Sequence[bytes], int, bool], bytes]
    stream: Callable[[Model, bytes], Assembly]

    def url(self, base_url: str) -> str:
        """Anthropic's base URL has no `/v1`, but people write it as they do for the others."""
        if self.path.startswith("/v1/"):
            base_url = base_url.removesuffix("/v1")
        return base_url.removesuffix(self.path) + self.path


FORMATS: dict[Api, Format] = {
    "openai-chat": Format("/chat/completions", {}, chat.encode, chat.body, chat.Stream),
    "openai-responses": Format(
        "/responses", {}, responses.encode, responses.body, responses.Stream
    ),
    "anthropic": Format(
        "/v1/messages",
        {"anthropic-version": anthropic.VERSION},
        anthropic.encode,
        anthropic.body,
        anthropic.Stream,
    ),
}
