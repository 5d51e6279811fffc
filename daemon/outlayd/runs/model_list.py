"""The models that a person can use now."""

import time
from collections.abc import Mapping
from pathlib import Path

from outlay_protocol.amounts import usd_string
from outlay_protocol.commands import Models
from outlay_protocol.status import ModelInfo
from outlayd import config
from outlayd.providers import models
from outlayd.providers.messages import Usage


async def usable_models(path: Path, environment: Mapping[str, str]) -> Models:
    setup = config.load(path)
    found, name = (
        await models.usable(setup, environment),
        setup.model or environment.get("OUTLAY_MODEL"),
    )
    if not found:
        await models.resolve(name or None, setup, environment, path)  # it says how to get going
    default = models.default_name(name or None, setup, environment)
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


def _per_million(model: models.Model, thousand: Usage) -> str | None:
    """Of a small call, so that no long-context tier applies."""
    price = model.price
    return usd_string(price.cost_nanos(thousand, time.time()) * 1000) if price else None
