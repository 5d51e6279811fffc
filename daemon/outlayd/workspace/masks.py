"""Masking known secrets in what a model is told.

This is a second line of defence, against accidents. A command could spell a secret another way, so
the first line is that it never has one.
"""

import re
from collections.abc import Iterable, Mapping

MASK = re.compile(r"\[secret:\w+\]")
_VALUES_MAX = 2000
_SECRET_NAME = re.compile(
    r"TOKEN|SECRET|PASSW|PASSPHRASE|CREDENTIAL|COOKIE|APIKEY|EXTRAHEADER"
    r"|(^|[_-])(KEY|PASS|PAT|AUTH|DSN|SALT|WEBHOOK)($|[_-])|._PWD$",
    re.IGNORECASE,
)
URL_LOGIN = re.compile(r"(?<=://)([^/\s:@]*)(?::([^/\s@]*))?@")
_SETTING = re.compile(r"([\w-]{1,100})(?:[ \t]*=|: )(.*)")
# One that is written out, however short, and not taken from a variable, a file or a command.
_PASSWORD = re.compile(
    r"""((passw(or)?d|token|secret)[ \t]*[=:][ \t]*["']?|://[^/\s:@]*:(?=[^/\s@]+@))"""
    r"""(?!true|false)[^\s"'$`/~.]""",
    re.IGNORECASE,
)
_KEY_LINE = re.compile(r"(?m)^[A-Za-z0-9+/]{60,}={0,2}(?=\r?$)")


def is_distinctive(value: str) -> bool:
    """Masking a word such as `postgres` would garble every file that has it."""
    if value.startswith(("/", "~", "$", "./")):
        return False
    has_digit_and_letter = re.search(r"\d", value) and re.search("[A-Za-z]", value)
    return len(value) >= 16 or (len(value) >= 8 and bool(has_digit_and_letter))


def secrets_in(variables: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Each value that seems to be a secret, with the name of its variable."""
    found: dict[str, str] = {}
    for name, value in variables:
        logins = URL_LOGIN.findall(value)
        candidates = [password or user for user, password in logins if password or len(user) >= 16]
        if _SECRET_NAME.search(name):
            candidates.append(value.strip())
        found |= {candidate: name for candidate in candidates if is_distinctive(candidate)}
    return found


def secrets_in_settings(text: str) -> dict[str, str]:
    """The same, for the text of a `.env` file, a git config or a private key."""
    settings = map(_setting_in, text.splitlines())
    return secrets_in(settings) | dict.fromkeys(_KEY_LINE.findall(text), "PRIVATE_KEY")


def _setting_in(line: str) -> tuple[str, str]:
    """Its name and value. A line that is no setting can still have a URL with a login."""
    match = _SETTING.search(line.partition(" #")[0])
    return (match[1], match[2].strip().strip("\"'")) if match else ("LOGIN", line)


def has_a_secret(settings: str) -> bool:
    """Also one that is too plain a word to be masked."""
    return bool(_PASSWORD.search(settings) or secrets_in_settings(settings))


def apply(text: str, secrets: Mapping[str, str]) -> str:
    present = [value for value in list(secrets)[:_VALUES_MAX] if value in text]
    for value in sorted(present, key=len, reverse=True):
        name = re.sub(r"\W", "_", secrets[value])
        text = text.replace(value, f"[secret:{name}]")
    return text
