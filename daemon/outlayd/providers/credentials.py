"""Keys and proxy settings: found in a client's environment, held in memory, never shown."""

import base64
import hashlib
from urllib.parse import SplitResult, unquote

import trio
from msgspec import Struct

from outlay_protocol.errors import Refusal
from outlayd.routes import Route
from outlayd.workspace import processes
from outlayd.workspace.configured import Configured
from outlayd.workspace.trust import Trust

KEY_COMMAND = "api_key_command"
KEY_COMMAND_TIMEOUT_S = 30
_NOT_FOUND = 127  # a shell's exit status
_KEY_BYTES_MAX = 16_384
_SECRET_CHARS_MIN = 4  # hiding anything shorter would only garble a message


class Credentials(Struct, frozen=True):
    key: str = ""
    login: str = ""  # user:password from the base URL
    query: str = ""  # from the base URL, where some gateways want a key
    route: Route = Route()

    def __repr__(self) -> str:
        return "Credentials(...)"

    def __rich_repr__(self) -> list[tuple[str, object]]:
        return []

    @property
    def digest(self) -> str | None:
        """Recognises the same secrets after a restart. None where there are none."""
        secrets = (self.key, self.login, self.query)
        if not any(secrets):
            return None
        return hashlib.sha256("\0".join(("outlay", *secrets)).encode()).hexdigest()[:32]

    @property
    def authorization(self) -> str | None:
        if self.key:
            return f"Bearer {self.key}"
        return basic(self.login) if self.login else None

    def redact(self, text: str) -> str:
        """Servers quote what they were sent."""
        proxy_login = (self.route.proxy or "").rpartition("@")[0].rpartition("/")[2]
        secrets = [
            (self.authorization or "").partition(" ")[2],
            self.login.partition(":")[2],
            unquote(proxy_login.partition(":")[2]),
            *(field.rpartition("=")[2] for field in self.query.split("&")),
        ]
        for secret in secrets:
            if len(secret) >= _SECRET_CHARS_MIN:
                text = text.replace(secret, "[hidden]")
        return text


def basic(login: str) -> str:
    return f"Basic {base64.b64encode(login.encode()).decode()}"


def host_of(url: SplitResult) -> str:
    """In ASCII. Raises ValueError unless the URL is an HTTP server's."""
    if url.scheme not in ("http", "https") or not url.hostname:
        raise ValueError("not an HTTP URL")
    return url.hostname.encode("idna").decode()


def login_of(url: SplitResult) -> str:
    if not (url.username or url.password):
        return ""
    return f"{unquote(url.username or '')}:{unquote(url.password or '')}"


def checked_key(key: str, source: str) -> str:
    if not (key.isascii() and key.isprintable()) or len(key) > _KEY_BYTES_MAX:
        raise Refusal("no_key", f"{source} does not give a key: a key is one line of plain ASCII")
    return key


async def key_from_command(command: str, trust: Trust, place: str) -> str:
    """The first line that the command prints. Nothing it prints is ever quoted."""

    def refusal(problem: str) -> Refusal:
        if configured.caveat:
            return Refusal("no_key", f"{place} {problem}. {configured.caveat}")
        return Refusal("no_key", f"{place} {problem}; run it in a terminal to see why")

    configured = await trio.to_thread.run_sync(Configured, command, trust)
    output = b""
    try:
        async with configured.running(stdout=processes.PIPE) as process:
            assert process.stdout is not None
            with trio.fail_after(KEY_COMMAND_TIMEOUT_S):
                # An agent that the command leaves behind may keep the pipe open for ever.
                while b"\n" not in output.lstrip() and len(output) <= _KEY_BYTES_MAX:
                    if not (more := await process.stdout.receive_some()):
                        break
                    output += more
                if len(output) > _KEY_BYTES_MAX:
                    raise refusal("printed too much for a key")
                await process.wait()
    except (OSError, ValueError):
        raise refusal("could not start") from None
    except Refusal as refused:
        raise refused if refused.code == "no_key" else refusal("was not run") from None
    except trio.TooSlowError:
        raise refusal(f"did not finish in {KEY_COMMAND_TIMEOUT_S}s") from None
    if process.returncode == _NOT_FOUND:
        raise refusal("exited with status 127 (it starts in /, and finds nothing of a project's)")
    if process.returncode:
        raise refusal(f"exited with status {process.returncode}")
    if not output.strip():
        raise refusal("printed nothing")
    return checked_key(output.strip().splitlines()[0].strip().decode(errors="replace"), place)
