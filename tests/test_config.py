import pytest

from outlay_protocol.errors import Refusal
from outlayd import config


@pytest.fixture
def load(tmp_path):
    def from_bytes(data):
        (tmp_path / "config.toml").write_bytes(data)
        return config.load(tmp_path / "config.toml")

    return from_bytes


def test_a_file_as_windows_saves_it_reads_like_a_clean_one(load):
    clean = b'budget = "2usd"\n[presets.normal]\nchildren = 16\n'
    assert load(b"\xef\xbb\xbf" + clean.replace(b"\n", b"\r\n").rstrip()) == load(clean)


def test_a_price_keeps_every_digit(load):
    found = load(b'[models."a/b"]\nusd_per_million = { input = 0.1, output = 1e-3 }')
    assert (found.models["a/b"].usd_per_million.input, found.budget) == ("0.1", None)
    assert found.models["a/b"].usd_per_million.output == "0.001"


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (b"budgit = 1", "`budgit`; did you mean `budget`?"),
        (b"[providers.x]\nbase_ur = 'a'", "`providers.x.base_ur`"),
        (b"[providers.x]\nbudget = '2usd'", "`providers.x.budget`"),
        (b"[agents.a]\nbudget = 5", "`agents.a.budget`: '5' is ambiguous"),
        (b"[agents.a]\non_exhausted = 'retry'", "on_exhausted"),
        (b"budget = nan", "`budget`"),
        (b"budget = true", "`budget`"),
        (b"parallel = 0", "`parallel`"),
        (b"[presets.p]\ndepth = 'off'", "`presets.p.depth`"),
        (b"[presets.p]\ndepth = 5000", "`presets.p.depth`"),
        (b"\nbudget = 400k # a cap\r\n", 'line 2, column 13); write budget = "400k"'),
        (b"a = " + b"[" * 100_000, "nested"),
        ("budget = 1".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_fault_is_one_line_that_names_the_file_and_the_key(load, tmp_path, text, named):
    with pytest.raises(Refusal) as refusal:
        load(text)
    message = refusal.value.message
    assert message.startswith(f"{tmp_path}/config.toml: ")
    assert (named in message, "\n" in message) == (True, False), message


def test_a_link_that_leads_nowhere_is_not_taken_for_no_limits(tmp_path):
    (tmp_path / "config.toml").symlink_to("unmounted/config.toml")
    with pytest.raises(Refusal, match="leads nowhere"):
        config.load(tmp_path / "config.toml")
