"""config.toml: its shape, and reading it with errors that name the file and the key."""

import difflib
import re
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

import msgspec
from msgspec import Meta, Struct

from outlay_protocol import amounts
from outlay_protocol.errors import Refusal
from outlay_protocol.status import Policy
from outlayd.sites import Site, parse_site

Api = Literal["openai-chat", "openai-responses", "anthropic"]
VARIABLE = r"\$\{(\w+)\}"
Typed = int | str  # an amount as typed; a TOML float arrives as its text, so no digit is lost
Positive = Annotated[int, Meta(ge=1, le=10**9)]


class Table(Struct, kw_only=True, forbid_unknown_fields=True):
    pass


class ProviderConfig(Table):
    """A server of your own, or changes to a built-in provider."""

    api: Api | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    api_key_command: str | None = None
    output_cap_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    prompt_caching: bool | None = None
    timeout: Typed | None = None


class UsdPerMillion(Table):
    input: Typed
    output: Typed
    cache_read: Typed | None = None
    cache_write: Typed | None = None


class ModelConfig(Table):
    usd_per_million: UsdPerMillion | None = None
    context_tokens: Positive | None = None
    max_output_tokens: Positive | None = None
    output_margin_tokens: Annotated[int, Meta(ge=0, le=10**9)] | None = None


class PresetConfig(Table):
    depth: Typed | None = None
    children: Typed | None = None
    tokens: Typed | None = None
    usd: Typed | None = None
    time: Typed | None = None


class McpConfig(Table):
    """An MCP server. `${NAME}` in `env` and `headers` stands for an environment variable."""

    command: str | None = None
    args: list[str] = []
    env: dict[str, str] = {}
    in_project: bool = False  # start it in the directory, though it looks for code there
    url: Annotated[str, Meta(pattern="^https?://")] | None = None
    headers: dict[str, str] = {}
    tools: list[str] | None = None  # the only ones to offer
    timeout_s: Positive = 120

    def __post_init__(self) -> None:
        local = self.command and not (self.url or self.headers)
        remote = self.url and not (self.command or self.args or self.env)
        if not (local or remote):
            raise ValueError("give either `command` (with `args`, `env`) or `url` (with `headers`)")


class SandboxConfig(Table, omit_defaults=True):
    """What sandboxed commands may have, beyond the project and the toolchains."""

    read: list[str] = []
    pass_env: list[str] = []
    allow_hosts: list[str] = []

    @property
    def sites(self) -> list[Site]:
        return list(map(parse_site, self.allow_hosts))


class Choices(Table):
    """What both the top level and an agent may set."""

    model: str | None = None
    helper_model: str | None = None
    budget: Typed | list[Typed] | None = None
    helper_budget: Typed | None = None
    helper_floor: Typed | None = None
    helper_ceiling: Typed | None = None

    @property
    def budgets(self) -> list[Typed]:
        if self.budget is None:
            return []
        return self.budget if isinstance(self.budget, list) else [self.budget]


class AgentConfig(Choices):
    preset: str | None = None
    instructions: str = ""
    tools: list[str] | None = None
    on_exhausted: Policy | None = None


class Config(Choices):
    preset: str = "normal"
    parallel: Annotated[int, Meta(ge=1, le=10_000)] = 8
    pause_timeout: Typed = "7d"
    notify_command: str | None = None
    providers: dict[str, ProviderConfig] = {}
    models: dict[str, ModelConfig] = {}
    presets: dict[str, PresetConfig] = {}
    agents: dict[str, AgentConfig] = {}
    mcp: dict[str, McpConfig] = {}
    sandbox: SandboxConfig = msgspec.field(default_factory=SandboxConfig)

    @property
    def mcp_variables(self) -> set[str]:
        texts = (text for one in self.mcp.values() for text in (one.env | one.headers).values())
        return {name for text in texts for name in re.findall(VARIABLE, text)}


PRESET_UNITS: dict[str, amounts.Unit] = {
    "depth": "count",
    "children": "count",
    "tokens": "tokens",
    "usd": "usd",
    "time": "time",
}


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        if path.is_symlink():  # its limits were meant to hold
            raise Refusal("bad_config", f"{path}: the link leads nowhere") from None
        return ""
    except OSError as error:
        raise Refusal("bad_config", f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise Refusal("bad_config", f"{path}: not UTF-8 text; save it as UTF-8") from None


def load(path: Path) -> Config:
    return parse(read_text(path), path)


def parse(text: str, path: Path) -> Config:
    try:
        tables = tomllib.loads(text, parse_float=_plain)
        _refuse_unknown_keys(tables, Config, "")
        config = msgspec.convert(tables, Config)
        _check_amounts(config)
        _check_sandbox(config.sandbox)
    except tomllib.TOMLDecodeError as error:
        raise Refusal(
            "bad_config", f"{path}: {error}{_unquoted_amount(text, str(error))}"
        ) from None
    except (msgspec.ValidationError, Refusal) as error:
        raise Refusal("bad_config", f"{path}: {str(error).replace('`$.', '`')}") from None
    except (ValueError, ArithmeticError):
        raise Refusal("bad_config", f"{path}: a number has too many digits") from None
    except RecursionError:
        raise Refusal("bad_config", f"{path}: it is nested too deeply") from None
    return config


def _plain(digits: str) -> str:
    """With no exponent, unless that would be too long for any amount."""
    number = Decimal(digits)
    return (f"{number:f}" if abs(number.adjusted()) < 80 else digits)[:80]


def _unquoted_amount(text: str, error: str) -> str:
    """A hint for the likeliest slip, if the line that the error names has it."""
    at = re.search(r"at line (\d+)", error)
    line = text.split("\n")[int(at[1]) - 1] if at else ""
    slip = re.fullmatch(r"\s*(\w+)\s*=\s*([$\d][\w.,$-]{0,20}|off)\s*(#.*)?", line)
    return f'; write {slip[1]} = "{slip[2]}"' if slip else ""


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Say where a refused value came from."""
    try:
        yield
    except Refusal as refusal:
        raise Refusal(refusal.code, f"{place}: {refusal.message}") from None


def _refuse_unknown_keys(value: object, kind: Any, place: str) -> None:
    """msgspec would too, but without the table's name or the key that was meant."""
    if not isinstance(value, dict):
        return
    if get_origin(kind) is dict:
        for name, table in value.items():
            quoted = name if re.fullmatch(r"[\w-]+", name) else f'"{name}"'
            _refuse_unknown_keys(table, get_args(kind)[1], f"{place}{quoted}.")
        return
    for struct in (kind, *get_args(kind)):
        if isinstance(struct, type) and issubclass(struct, Table):
            fields = get_type_hints(struct)
            for key, inner in value.items():
                if key not in fields:
                    near = difflib.get_close_matches(key, fields, n=1)
                    hint = f"did you mean `{near[0]}`?" if near else f"known: {', '.join(fields)}"
                    raise Refusal("bad_config", f"unknown key `{place}{key}`; {hint}")
                _refuse_unknown_keys(inner, fields[key], f"{place}{key}.")


def _check_sandbox(sandbox: SandboxConfig) -> None:
    def refusal(key: str, text: str, problem: object) -> Refusal:
        shown = re.sub("[^/]*@", "…@", text[:100])  # it may hold a password
        return Refusal("bad_config", f"`sandbox.{key}`: {shown!r}: {problem}")

    for text in sandbox.allow_hosts:
        try:
            site = parse_site(text)
        except ValueError as error:
            raise refusal("allow_hosts", text, error) from None
        if site.is_local and site.port is None:
            raise refusal("allow_hosts", text, "name the port too, as in localhost:5432")
    for name in sandbox.pass_env:
        if not re.fullmatch(r"[A-Za-z_][\w.-]*\*?", name):
            problem = "give only a variable's name, such as DATABASE_URL or AWS_*"
            raise refusal("pass_env", re.sub("=.*", "=…", name), problem)
    for path in sandbox.read:
        if not path.strip() or re.search(r"[\0*$]|^~[^/]", path):
            raise refusal("read", path, "give one file or folder, such as ~/data or /srv/data")


def _check_amounts(config: Config) -> None:
    def check(key: str, parser: Callable[..., object], typed: object, *unit: amounts.Unit) -> None:
        if typed is not None:
            with naming(f"`{key}`"):
                parser(typed, *unit)

    agents = {f"agents.{name}.": agent for name, agent in config.agents.items()}
    for place, table in {"": config, **agents}.items():
        check(f"{place}budget", amounts.parse_budget, table.budgets)
        check(f"{place}helper_budget", amounts.parse_pool, table.helper_budget)
        check(f"{place}helper_floor", amounts.parse_limit, table.helper_floor, "tokens")
        check(f"{place}helper_ceiling", amounts.parse_limit, table.helper_ceiling, "tokens")
    check("pause_timeout", amounts.parse_limit, config.pause_timeout, "time")
    for name, preset in config.presets.items():
        check(f"presets.{name}.depth", amounts.parse_depth, preset.depth)
        for key, unit in PRESET_UNITS.items():
            parser = amounts.parse if unit == "count" else amounts.parse_limit
            check(f"presets.{name}.{key}", parser, getattr(preset, key), unit)
    for name, provider in config.providers.items():
        with naming(f"`providers.{name}.timeout`"):
            if provider.timeout is not None and not amounts.parse(provider.timeout, "time"):
                raise Refusal("bad_amount", "must be above zero, like 10min")
    for name, model in config.models.items():
        if model.usd_per_million:
            for key, price in msgspec.structs.asdict(model.usd_per_million).items():
                check(f'models."{name}".usd_per_million.{key}', amounts.parse, price, "usd")
