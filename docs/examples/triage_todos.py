"""Rate each file's TODO comments, and return what there is if the budget runs out."""

RATING = {
    "type": "object",
    "properties": {"urgent": {"type": "boolean"}, "why": {"type": "string"}},
    "required": ["urgent", "why"],
}

found = await ctx.call("search", pattern="TODO")
files = [line for line in found.splitlines() if ":" not in line or not line.split(":")[0].isdigit()]

rated = {}
try:
    for path in files:
        rated[path] = await ctx.delegate(f"Is any TODO in {path} urgent?", output=RATING)
except BudgetExhausted as why:
    ctx.log(f"Stopped after {len(rated)} of {len(files)} files: {why}")

{"rated": rated, "unrated": [path for path in files if path not in rated]}
