"""Which row of a store each shape of the sources belongs in."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pgitool.errors import ShapeError, StoreError
from pgitool.files import places, whereabouts
from pgitool.io.folders import Entry, Listing
from pgitool.io.read import content_hash, default_up
from pgitool.report import log
from pgitool.settings import AXES, SPLITS
from pgitool.store.format import IDENTITY, NONE, TEST, TRAIN, VAL
from pgitool.store.store import Store

MOVE_PROBES = 8  # files hashed to recognise a source folder that has moved


class Identity(NamedTuple):
    name: str
    source: int
    item: int
    draw: int


class Wanted(NamedTuple):
    """What a row is to hold. A split of None follows from the content."""

    root: Path
    file: str
    label: int
    split: int | None
    up: int


@dataclass(frozen=True)
class Source:
    path: Path
    listing: Listing
    up: str | None
    labels: Path | None

    def record(self, store: Path) -> dict[str, Any]:
        """Its entry in the store's `sources`."""
        options = {"up": self.up, "labels": self.labels and str(self.labels.resolve())}
        return {**whereabouts(self.path, store), "folder": self.path.is_dir(), **options}


@dataclass(frozen=True)
class Plan:
    rows: list[Identity | None]  # None: the row's identity is lost, and no file needs the row
    wanted: dict[Identity, Wanted]
    sources: set[int]  # those of this command; the rows of others stay as they are


def split_by_content(content: str) -> int:
    """70 / 10 / 20 by hash, so that identical files stay together and no file's split depends on another."""
    share = int(content[:12], 16) / 16**12
    return TRAIN if share < 0.7 else VAL if share < 0.8 else TEST


def storable(name: str) -> str:
    """A file's name as valid UTF-8, which the bytes of a name on disk need not be."""
    return name.encode(errors="backslashreplace").decode()


def make_plan(store: Store, sources: list[Source], header: dict[str, Any]) -> Plan:
    """Place the shapes of `sources` in `store`, and add their sources, classes and rows to `header`."""
    rows = _identities(store)
    numbers = _register(store, sources, header["sources"])
    if len(header["sources"]) > len(numbers):
        _refuse_nameless_rows(store, rows)
    labels = {storable(e.label) for source in sources for e in source.listing.entries if e.label is not None}
    header["classes"] += sorted(labels - set(header["classes"]))
    classes = {name: number for number, name in enumerate(header["classes"])}

    wanted: dict[Identity, Wanted] = {}
    for number, source in zip(numbers, sources, strict=True):
        for entry in source.listing.entries:
            label = NONE if entry.label is None else classes[storable(entry.label)]
            split = None if entry.split is None else SPLITS.index(entry.split)
            up = AXES.index(source.up or default_up(entry.name))
            want = Wanted(source.listing.root, entry.name, label, split, up)
            draws = store.sampling.draws
            for draw in range(draws if draws > 1 and _for_training(entry, want) else 1):
                wanted[Identity(storable(entry.name), number, entry.item, draw)] = want

    # Unwritten rows are filled first and in order, which puts a killed run's shapes where it would have.
    placed = set(rows)
    new = (identity for identity in wanted if identity not in placed)
    rows = [identity or next(new, None) for identity in rows]
    rows.extend(new)
    header["rows"] = len(rows)
    return Plan(rows, wanted, set(numbers))


def _for_training(entry: Entry, want: Wanted) -> bool:
    if want.split is not None or want.label == NONE:
        return want.split in (TRAIN, None)
    try:
        return split_by_content(content_hash(want.root / want.file, entry.item)) == TRAIN
    except ShapeError:
        return False  # its one row will record why


def _identities(store: Store) -> list[Identity | None]:
    """Each row's identity, read without the seals: no writer changes it, and no fill value is a valid one."""
    rows: list[Identity | None] = []
    seen: set[Identity] = set()
    for shard in store.shapes.shards:
        size = store.shapes.size(shard)
        columns = [store.shapes.arrays[name].read(shard, size) for name in IDENTITY]
        found = [column.tolist() for column in columns if column is not None]
        if len(found) < len(IDENTITY):
            rows += [None] * size
            continue
        for identity in map(Identity, *found):
            valid = identity.name and min(identity[1:]) >= 0 and identity not in seen
            rows.append(identity if valid else None)
            seen.add(identity)
    return rows


def _refuse_nameless_rows(store: Store, rows: list[Identity | None]) -> None:
    """Rows that damage has left without an identity may belong to a source that the command leaves out."""
    table = store.shapes
    for shard in table.shards:
        if None in rows[table.span(shard)] and table.was_sealed(shard) and not table.salvage(shard)[1].any():
            raise StoreError(
                f"shard {shard} of {store.path} is damaged, and may hold shapes of any of its sources; "
                "name all of them in one command, or make the store again with --overwrite"
            )


def _register(store: Store, sources: list[Source], records: list[dict[str, Any]]) -> list[int]:
    """The number of each source in `records`, where its present place and options are then written."""
    known = {place: n for n, record in enumerate(records) for place in places(record, store.path)}
    gone = [n for n in range(len(records)) if not store.source_path(n).exists()]
    numbers: list[int] = []
    for source in sources:
        record = source.record(store.path)
        number = known.get(source.path.resolve())
        if number is None:
            number = next((n for n in gone if _has_moved(store, n, source)), None)
            if number is not None:
                gone.remove(number)
                log.info("Taking %s for %s, which is gone", source.path, records[number]["path"])
        if number is None or number in numbers:
            _refuse_nesting(store, source, known)
            number = len(records)
            records.append(record)
        _refuse_other_options(store, source, records[number])
        records[number] = record
        numbers.append(number)
    return numbers


def _refuse_nesting(store: Store, source: Source, known: dict[Path, int]) -> None:
    real = source.path.resolve()
    outer = next((parent for parent in real.parents if parent in known), None)
    inner = next((place for place in known if real in place.parents), None) if real.is_dir() else None
    if (other := outer or inner) and other.exists():
        raise StoreError(
            f"{store.path} holds {other}, so {source.path} would add the same files again; "
            "name that source, or replace the store with --overwrite"
        )


def _refuse_other_options(store: Store, source: Source, before: dict[str, Any]) -> None:
    if before["up"] != source.up:
        differs = f"with --up {before['up']}" if before["up"] else "without --up"
    elif before["labels"] and not source.labels:
        differs = f"with --labels {before['labels']}"
    else:
        return
    raise StoreError(
        f"{source.path} was sampled into {store.path} {differs}; do so again, or replace it with --overwrite"
    )


def _has_moved(store: Store, number: int, source: Source) -> bool:
    """Whether `source` has most of the names of source `number`, and a few probes mostly agree."""
    held: list[tuple[str, int, str]] = []
    for shard in store.shapes.shards:
        with suppress(StoreError):
            rows = store.shapes.read_shard(shard, ["name", "item", "hash", "source"])
            own = (rows.pop("source") == number) & (rows["hash"] != "")
            held += zip(*(column[own].tolist() for column in rows.values()), strict=True)
    names = {entry.name for entry in source.listing.entries}
    shared = [row for row in held if row[0] in names]
    probes, same = shared[:: len(shared) // MOVE_PROBES + 1], 0
    for name, item, content in probes:
        with suppress(ShapeError):
            same += content == content_hash(source.listing.root / name, item)
    return 2 * len(shared) > len(held) and 2 * same > len(probes)
