"""One spender's keys, and its routes to providers. They are only ever in memory.

A restart leaves only digests of what is secret: of each model's key, and of the variables that the
work needs, such as a proxy with a password. Each is taken back from the daemon's variables, from a
key command or from a later client, if it is the same. Until then, calls wait.
"""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

import trio

from outlay_protocol.errors import Refusal
from outlay_protocol.paths import Home
from outlayd.providers.catalog import OLLAMA
from outlayd.providers.credentials import Credentials
from outlayd.providers.keys import recover
from outlayd.providers.models import Model
from outlayd.routes import Route, is_proxy_variable, route_to
from outlayd.workspace.trust import Trust

_SECRET_CHARS_MIN = 8


def digest_of(value: str) -> str | None:
    return Credentials(value.encode(errors="backslashreplace").decode()).digest


class Keyring:
    def __init__(
        self,
        variables: Mapping[str, str],
        digests: Mapping[str, str | None],
        credentials: Mapping[str, Credentials],
        home: Home,
        directory: str,
    ) -> None:
        """`variables` are all the client's, or after a restart the stored ones."""
        self.variables = variables
        self._own_variables = variables
        self._digests = digests
        self._credentials = dict(credentials)  # by the model's name
        self._home = home
        self._directory = directory
        self._recovering = trio.Lock()
        self._for_a_key = trio.lowlevel.ParkingLot()

    @property
    def keys(self) -> list[str]:
        return [credentials.key for credentials in self._credentials.values()]

    def credentials_for(self, model: Model) -> Credentials | None:
        return self._credentials.get(model.name)

    def add(self, model: Model, credentials: Credentials) -> None:
        self._credentials[model.name] = credentials
        self._for_a_key.unpark_all()

    async def wait_for(self, model: Model) -> None:
        while model.name not in self._credentials:
            await self._for_a_key.park()

    def what_is_missing(self, model: Model) -> str:
        """For a model that has had no credentials since a restart."""
        try:
            self._route_of(model)
        except Refusal as refusal:
            return refusal.message
        return f"{model.key_source} is needed again"

    async def take_back_from(self, offered: Mapping[str, str], models: Iterable[Model]) -> None:
        """Whatever is missing, if these variables or the config give the same."""
        same = {
            name: offered[name]
            for name in self._missing_variables()
            if name in offered and digest_of(offered[name]) == self._digests[name]
        }
        self.variables = {**self.variables, **same}
        lacking = [model for model in models if model.name not in self._credentials]
        if not lacking:
            return
        # A key command needs the work's own PATH, which the daemon's variables lack.
        trust = Trust(self._home, {**offered, **self._own_variables}, self._directory)
        async with self._recovering:  # a key command may ask the person, so run it once
            for model in lacking:
                if model.name not in self._credentials:
                    await self._recover(model, trust)

    async def _recover(self, model: Model, trust: Trust) -> None:
        with suppress(Refusal):  # its proxy is missing too
            if credentials := await recover(model, trust, self._route_of(model)):
                self.add(model, credentials)

    def route_to(self, url: str, *, direct_if_local: bool = False) -> Route:
        """Raises Refusal, with the variable's name, if the way is through a missing proxy."""
        missing = filter(is_proxy_variable, self._missing_variables())
        stand_ins = {name: f"missing://{name}" for name in missing}
        route = route_to(url, {**self.variables, **stand_ins}, direct_if_local=direct_if_local)
        if route.proxy and route.proxy in stand_ins.values():
            raise Refusal("no_key", f"{route.proxy.removeprefix('missing://')} is needed again")
        return route

    def variables_without_keys(self, names: Collection[str]) -> dict[str, str]:
        """Less each variable that has one of these names, or that holds a key."""
        keys = {*self.keys, *(self.variables.get(name, "") for name in names)}
        keys = {key for key in keys if len(key) >= _SECRET_CHARS_MIN}
        return {
            name: value
            for name, value in self.variables.items()
            if name not in names and not any(key in value for key in keys)
        }

    def _route_of(self, model: Model) -> Route:
        return self.route_to(model.base_url, direct_if_local=model.provider == OLLAMA)

    def _missing_variables(self) -> list[str]:
        return [name for name in self._digests if name not in self.variables]
