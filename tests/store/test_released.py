"""What each release stored opens whole, and its work goes on."""

from collections import Counter

import msgspec
import pytest

from outlay_protocol import commands
from outlayd.store.migrations import MIGRATIONS
from tests.store import recording


@pytest.fixture(params=sorted(recording.FOLDER.glob("*.json")), ids=lambda path: path.stem)
async def released(request, wall_clock, cold):
    stored = recording.restore(cold, request.param)
    cold.provider.script = recording.play
    await cold.start()
    return stored


def as_far_as(old, new):
    """The new answer without the keys that were added since."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: as_far_as(old[key], new[key]) for key in old.keys() & new.keys()}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(as_far_as, old, new))
    return new


def test_the_current_format_is_recorded():
    assert (recording.FOLDER / f"format-{len(MIGRATIONS)}.json").exists()


async def test_every_answer_is_what_it_was(released, cold):
    await cold.call(commands.Wait(session=released["sessions"]["approve"]))
    for asked, old in released["answers"]:
        command = msgspec.convert(asked, commands.command_table()[asked["type"]])
        new = msgspec.json.decode(msgspec.json.encode(await cold.call(command)))
        assert new.pop("seq", 0) >= old.pop("seq", 0)  # a parked step says again what it lacks
        if "run" in old and old["run"] is None:
            del old["budget"]["tree"]  # before a first prompt, these limits are not stored ones
        assert as_far_as(old, new) == old, asked


async def test_every_kind_of_work_goes_on_and_nothing_is_redone(released, cold):
    found = {
        name: await cold.call(commands.Wait(session=session))
        for name, session in released["sessions"].items()
    }
    assert found["hang"].answer == "hang is done"
    assert found["hang"].budget.session.estimated.tokens > 0
    assert (await cold.resume(found["pause"])).answer == "pause is done"
    assert (await cold.resume(found["script"])).answer == "first is done and second is done"
    approval = found["approve"].approvals[0].id
    await cold.call(commands.AnswerApproval(approval=approval, choice="allow"))
    assert (await cold.wait(found["approve"])).answer == "approve is done"
    assert (cold.work / "new.txt").read_text() == "approved"
    assert "first" not in cold.provider.tasks() and not (cold.work / "log").exists()

    assert (await cold.run("more", session=found["fork"].session)).answer == "more is done"
    assert "héllo".encode() in cold.provider.turns[-1].exchange.body
    assert b"again is done" not in cold.provider.turns[-1].exchange.body
    assert (await cold.run("new")).session not in released["sessions"].values()
    assert cold.provider.rejected == []


async def test_every_stored_call_names_its_model_and_the_accounts_that_it_adds_up_to(
    released, cold
):
    await cold.call(commands.Wait(session=released["sessions"]["hang"]))
    store = cold.daemon.store
    await store.commit()
    calls = [call for tree in store.all("trees", dict) for call in store.calls(tree["id"])]
    assert {call.model for call in calls} == {"local/m"}
    spent = Counter()
    for call in calls:
        spent.update(dict.fromkeys(call.accounts, call.tokens))
    for id_ in range(1, store.count("accounts") + 1):
        assert store.require("accounts", id_, dict)["tokens"].get("spent", 0) == spent[id_]
