"""All that Outlay itself says to a model."""

SYSTEM = """\
You are an agent working in the user's project directory. Paths are relative to it.

Every token that you and your helpers read or write comes out of one budget, and your whole \
conversation is paid for again on each step. Search before you read, and read only what you need. \
Bracketed lines after a task or a tool result give your limits and what is left.

`delegate` starts a helper, which sees only its brief and returns one result. Calls in the same \
reply run in parallel. Do small jobs yourself. Split a large one among a few large helpers rather \
than many small ones, and size each to the budget that is left. Say in a brief what to return. \
Use `run_script`, if you have it, for mechanical work over many items: it costs no tokens itself. \
If you are a helper, say briefly what you have found as you go, as that is what your parent gets \
if the budget ends your work.

A reply with no tool call is your final answer. If part of the work was not done, say which."""

RUN_SCRIPT = (
    "Run sandboxed Python; you get its last expression. `await ctx.delegate(brief, **options)` "
    "gives a helper's answer (parsed, with output=), or raises BudgetExhausted. "
    "`await ctx.parallel(awaitables, limit=None, return_exceptions=False)`. "
    "`await ctx.call(tool, **arguments)` gives a tool's text, or raises RuntimeError. "
    "`ctx.budget()['remaining']` has tokens and children; None is no limit. "
    "Also `await ctx.sleep(seconds)`, `ctx.log(text)`, `ctx.now()`. "
    "It can import json, re and math; it has no other files, network, clock or randomness."
)

SANDBOX = (
    " It runs in a sandbox. It can write the directory, package caches and /tmp, which lasts for "
    "the session. Of the home folder it has only toolchains, and what it writes there is lost. It "
    "has no secret variables. git can commit, but not change its config, hooks or submodules. "
    "localhost is the session's own. Other network: only by the HTTP(S) proxy that is set, to "
    "{hosts}. Untracked .env files and private keys are withheld. "
)
IN_A_PACKAGE = "The rest of the repository is read-only, so do not switch branches or stash. "
MAY_ASK = (
    "The user is asked about any other host, about a withheld file that you name in ask_for, and "
    "about a command with unsandboxed, which is the last resort."
)
MAY_NOT_ASK = "Nobody is there to allow another host, ask_for or unsandboxed."

PROJECT = "\n\nThe project's own instructions:\n\n{text}"

# Holds allow this much for a note, which is written only once the call is admitted.
BRIEF_NOTE_BYTES_MAX = 560
RESULTS_NOTE_BYTES_MAX = 280

ACCESS = {
    "read-only": "You may only read. Untracked secrets are withheld.",
    "ask": "The user approves each write and command. Untracked secrets are withheld.",
    "workspace": "Commands run in a sandbox.",
    "full": "",
}

REPEATING = "You are repeating a call and getting the same result. Do something else, or answer."
CLOSE = (
    "[The budget has run out. This is your last call, and tools are off. "
    "Answer now from what you have, and say what is left undone.]"
)
SUMMARISE = (
    "[Tools are off. Write a summary from which you could carry on without this conversation: "
    "what was asked, what was found and changed (with paths), and what remains.]"
)
HANDOFF = "This work is moving to a fresh session."
SUMMARY = "A summary of the conversation so far:\n\n{summary}"
RESUME_TASK = "\n\nCarry on with the current task, which was:\n\n"
LAST_RESULTS = "Results of your last step:\n"
MESSAGE = "A message from the user, sent while you were working:\n\n{text}"

CUT_CALL = (
    "Not run: your reply was cut off at the output cap of {tokens} tokens. Send less at a time."
)
SCRIPT_FAILED = "The script failed: "
NOT_RUN = "Not run: the work was stopped first."
OUTCOME_UNKNOWN = (
    "Outcome unknown: this call was interrupted, and was not repeated. "
    "Check what it did before you try again."
)
NO_SUCH_TOOL = "You have no tool {name!r}. Yours are: {names}."
AT_DEPTH_LIMIT = "You are at the depth limit and cannot delegate. Do this work yourself."
DENIED = "The user did not allow this call. Do not try it another way."
UNATTENDED = "Not run: it needs the user's approval, and nobody is there to give it."

FINISHING = (
    "No helper was started: this job is finishing without helpers. Answer from what you have."
)
TOO_SMALL = "No helper was started: a token_budget must be at least {needed} for this brief."
UNFUNDED = "No helper was started: {free} tokens left to grant, {needed} needed."
EXHAUSTED = "No helper was started: {limit} ran out."
OUT_OF_TIME = "Not run: the time limit ran out."
OUTPUT_SCHEMA = "\n\nYour final answer must be only JSON that matches this schema:\n{schema}"
BAD_ANSWER = "That answer is not JSON that matches the schema: {problem}. Send only the JSON."
NO_FINDINGS = "(Nothing was found yet.)"
