"""The models that a person can use now."""

import time
from collections.abc import Mapping

from outlay_protocol.amounts import usd_string
from outlay_protocol.commands import Models
from outlay_protocol.paths import Home
from outlay_protocol.status import ModelInfo
from outlayd import config
from outlayd.providers.finder import Finder
from outlayd.providers.messages import Usage
from outlayd.providers.models import Model


async def usable_models(home: Home, environment: Mapping[str, str]) -> Models:
    finder = Finder(home, config.load(home.config), environment)
    if not (found := await finder.usable()):
        await finder.resolve(None)  # it says how to get going
    default = finder.name_for(None)
    return Models(
        [
            ModelInfo(
                model.name,
                _per_million(model, Usage(uncached_input=1000)),
                _per_million(model, Usage(output=1000)),
                model.context_tokens,
                default=model.name == default,
            )
            for model in found
        ]
    )


def _per_million(model: Model, thousand: Usage) -> str | None:
    """Of a small call, so that no long-context tier applies."""
    price = model.price
    return usd_string(price.cost_nanos(thousand, time.time()) * 1000) if price else None
