"""Review every file that matches a glob, in as many batches as the budget can pay for."""

TOKENS_PER_HELPER = 60_000

files = (await ctx.call("list_files", pattern=ctx.input or "*.py")).splitlines()

left = ctx.budget()["remaining"]
limits = [left[unit] for unit in ("tokens", "helper_tokens") if left[unit] is not None]
most = min([left["children"], *(tokens // TOKENS_PER_HELPER for tokens in limits)])
helpers = min(len(files), max(1, most))
batches = [files[first::helpers] for first in range(helpers)]
ctx.log(f"{len(files)} files in {helpers} batches")

reviews = await ctx.parallel(
    ctx.delegate(
        f"Review {', '.join(batch)}. List real bugs only, each with its file and line.",
        token_budget=(TOKENS_PER_HELPER // 2, TOKENS_PER_HELPER),
    )
    for batch in batches
)
"\n\n".join(reviews) or "No file matches."
