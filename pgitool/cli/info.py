"""The commands that inspect a store."""

import click

from pgitool import settings
from pgitool.cli import options
from pgitool.cli.encode import describe_quality
from pgitool.cli.output import print_json, print_table, progress, say, tell

NAMES_SHOWN = 10  # of the shapes that one problem affects; --json lists them all


@click.command()
@options.store
@options.as_json
def info(store: str | None, as_json: bool) -> None:
    """Describe a store: shapes, classes, splits and encodings.

    \b
    Example:
      pgitool info out.zarr
    """
    from pgitool.store.inspect import info

    found = info(store)
    if as_json:
        print_json(found)
        return
    say(f"{found['store']}: format version {found['version']}, {found['bytes'] / 1e6:,.1f} MB")
    say(
        "{shapes} shapes in {rows} rows; {removed} removed".format(**found)
        + f", {len(found['failed'])} failed"
    )
    say(f"Sampled with {settings.Sampling(**found['sampling']).options()}")
    if found["parts"]:
        say("{shapes_with_parts} shapes have part labels, of {parts} parts in all".format(**found))
    for source in found["sources"]:
        say(f"Source: {source}")
    for failure in found["failed"]:
        say(f"Failed: {failure}")
    for name, encoding in found["encodings"].items():
        say(f"Encoding {name}: {encoding.get('problem') or describe_quality(encoding)}")
    if not found["encodings"]:
        say("No encoding yet; `pgitool encode` makes one")
    if splits := [split for split in settings.SPLITS if found["splits"][split]]:
        rows = [*found["classes"].items(), ("all", found["splits"])]
        say("")
        print_table(["class", *splits], [[name, *(counts[s] for s in splits)] for name, counts in rows])


@click.command()
@options.store
@options.as_json
def verify(store: str | None, as_json: bool) -> None:
    """Check every shard of a store against its checksums.

    \b
    Example:
      pgitool verify out.zarr
    """
    from pgitool.store.inspect import verify

    problems = verify(store, progress)
    if as_json:
        print_json({"ok": not problems, "problems": [vars(problem) for problem in problems]})
    else:
        for problem in problems:
            say(problem.what)
            more = len(problem.shapes) - NAMES_SHOWN
            for name in problem.shapes[:NAMES_SHOWN] + [f"and {more} more, which --json lists"] * (more > 0):
                say(f"  {name}")
        if not problems:
            say("The store is whole.")
    if problems:
        for mend in dict.fromkeys(problem.mend for problem in problems):
            tell(f"To mend it, {mend}")
        raise click.exceptions.Exit(1)
