"""The search command."""

from dataclasses import asdict
from typing import Any

import click

from pgitool.cli import options
from pgitool.cli.output import print_json, print_table, progress, say
from pgitool.report import item_name
from pgitool.settings import MAX_RESULTS


@click.command()
@click.argument("query", required=False)
@options.store
@click.option("--duplicates", is_flag=True, help="List near-copies. It takes no QUERY.")
@click.option(
    "--top", type=click.IntRange(1, MAX_RESULTS), default=10, show_default=True, help="Shapes listed."
)
@click.option("--name", help="The vectors.  [default: the last ones]")
@options.up
@options.device
@options.as_json
def search(
    query: str | None,
    store: str | None,
    duplicates: bool,
    top: int,
    up: str | None,
    as_json: bool,
    **rest: Any,
) -> None:
    """List the shapes nearest to QUERY, a file or a name in the store; or list near-copies.

    \b
    Example:
      pgitool encode --mode pe-net
      pgitool search new/chair.obj
      pgitool search --duplicates out.zarr
    """
    if duplicates and store is None:
        _duplicates(query, as_json, rest)  # the one argument is the store
        return
    if duplicates or query is None:
        raise click.UsageError("give either a QUERY or --duplicates")
    from pgitool.tools.search.nearest import search

    hits = search(query, store, top=top, up=up, progress=progress, **rest)
    if as_json:
        print_json(
            {"query": query, "results": [asdict(h.shape) | {"similarity": h.similarity} for h in hits]}
        )
    else:
        rows = [[*_cells(hit.shape), hit.shape.label or "", f"{hit.similarity:.3f}"] for hit in hits]
        print_table(["shape", "split", "class", "similarity"], rows, 3)


def _duplicates(store: str | None, as_json: bool, rest: dict[str, Any]) -> None:
    from pgitool.tools.search.duplicates import find_duplicates

    pairs = find_duplicates(store, progress=progress, **rest)
    if as_json:
        print_json({"duplicates": [asdict(pair) for pair in pairs]})
        return
    if pairs:
        rows = [[*_cells(pair.first), *_cells(pair.second), f"{pair.gap:.2f}"] for pair in pairs]
        print_table(["shape", "split", "near-copy", "split", "gap"], rows, 4)
    say(
        f"{len(pairs)} pairs; {sum(pair.straddles for pair in pairs)} straddle the test split, and come first"
    )


def _cells(shape: Any) -> list[str]:
    return [item_name(shape.name, shape.item), shape.split or ""]
