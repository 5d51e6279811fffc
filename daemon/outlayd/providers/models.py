"""A model: everything that a call needs but its key."""

from msgspec import Struct

from outlayd.config import Api
from outlayd.providers.catalog import Dialect
from outlayd.providers.pricing.prices import Price

OUTPUT_TOKENS_UNKNOWN = 4096
OUTPUT_TOKENS_MIN = 16  # the Responses API takes no less, and OpenRouter rounds up to it
SILENCE_MS = 600_000  # hidden reasoning, or a local model reading a long prompt, takes minutes


class Model(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Stored with a tree, so it holds no secret."""

    name: str  # provider/model
    base_url: str
    api: Api = "openai-chat"
    dialect: Dialect = Dialect()
    price: Price | None = None  # None: unpriced
    context_tokens: int | None = None
    max_output_tokens: int = OUTPUT_TOKENS_UNKNOWN
    built_in: bool = False
    silence_ms: int = SILENCE_MS  # how long a stream may go without progress
    key_source: str = ""
    key_digest: str | None = None  # None: it needs no key

    @property
    def provider(self) -> str:
        return self.name.partition("/")[0]

    @property
    def id(self) -> str:
        """The name that the server knows."""
        return self.name.partition("/")[2]

    @property
    def context_max(self) -> int:
        """For arithmetic: an unknown context is as good as endless."""
        return self.context_tokens or 10**9

    @property
    def output_margin(self) -> int:
        """Output tokens that a hold must allow beyond the cap."""
        return self.dialect.output_margin
