"""Random work for the simulation, and the random limits that it runs under."""

from dataclasses import dataclass, field

from outlayd.budget.accounts import Cost

INPUT_NANOS, OUTPUT_NANOS = 3_000, 15_000


def quote(input_tokens, output_tokens):
    nanos = input_tokens * INPUT_NANOS + output_tokens * OUTPUT_NANOS
    return Cost(input_tokens + output_tokens, nanos)


@dataclass
class Turn:
    reply_tokens: int
    result_tokens: int
    briefs: list = field(default_factory=list)
    at_once: bool = False  # a script asks for all of its helpers together


@dataclass(eq=False)
class Job:
    opening_tokens: int
    turns: list
    grant: tuple | None = None
    script: bool = False  # it makes no model call


def random_job(rng, message_tokens, grant_tokens, depth=0):
    turns = []
    for _ in range(rng.randint(1, 2)):
        turn = Turn(rng.randint(20, message_tokens), rng.randint(0, message_tokens))
        if rng.random() < (0.9, 0.25, 0.15, 0)[depth]:
            turn.at_once = rng.random() < 0.3
            for _ in range(rng.randint(1, 2 if depth else 4)):
                turn.briefs.append(random_job(rng, message_tokens, grant_tokens, depth + 1))
        turns.append(turn)
    if depth == 0 or turns[-1].briefs:
        turns.append(Turn(rng.randint(20, message_tokens), 0))
    top = rng.randint(1000, grant_tokens) // max(1, depth)
    grant = rng.choice([None, None, (top, top), (rng.randint(0, top), top)])
    return Job(rng.randint(300, 2500), turns, grant, script=depth == 0 and rng.random() < 0.1)


def long_job(rng, grant_tokens):
    """Many small steps, which together may cost anything from 50k to 400k tokens."""
    briefs = [random_job(rng, 400, grant_tokens, depth=1) for _ in range(rng.randint(4, 10))]
    for brief in briefs:
        brief.turns += [Turn(rng.randint(20, 100), 50) for _ in range(rng.randint(2, 12))]
    return Job(rng.randint(300, 2500), [Turn(400, 100, briefs, rng.random() < 0.5), Turn(400, 0)])


def random_limit(rng, name, large):
    """A value for the limit of this name. None is no limit."""
    if name == "depth":
        return rng.choice([0, 1, 2, 3, 3, 3, 3, 3])
    if name == "children":
        return rng.choice([0, 2, 4, 10, 10, 10, 10, 10])
    if name == "time":
        return rng.choice([None, None, 3_600_000, 3_600_000, rng.randint(0, 20_000)])
    if rng.random() < 0.5:
        return None
    tokens = rng.randint(200_000, 260_000)
    if not large:
        tokens = rng.choice([0, *[rng.randint(1, 150_000)] * 12, *[tokens] * 7])
    return tokens * INPUT_NANOS if name == "usd" else tokens
