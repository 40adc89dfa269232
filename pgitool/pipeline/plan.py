"""Which row of a store each shape of the sources belongs in."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pgitool.errors import ShapeError, StoreError
from pgitool.io.read import content_hash, default_up
from pgitool.pipeline.sources.folders import Entry, Listing
from pgitool.report import log
from pgitool.settings import AXES, SPLITS
from pgitool.store.format import IDENTITY, NONE, TEST, TRAIN, VAL
from pgitool.store.location import Location, each, places, whereabouts
from pgitool.store.store import Store
from pgitool.store.table import Table

Item = TypeVar("Item")

PROBES = 8  # files hashed to recognise a source: one that has moved, or on another machine
UNWANTED, NAMELESS = -1, -2  # a row that no file needs, and one that has no identity either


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

    def record(self, store: Location) -> dict[str, Any]:
        """Its entry in the store's `sources`."""
        options = {"up": self.up, "labels": self.labels and str(self.labels.resolve())}
        return {**whereabouts(self.path, store), "folder": self.path.is_dir(), **options}


class Order(NamedTuple):
    """One shard's share of the plan, which is all that its job is told."""

    shard: int
    identities: list[Identity | None]  # None: the row's identity is lost, and no file needs the row
    wanted: list[Wanted | None]
    sources: set[int]  # those of its rows that this command names; the rows of others stay as they are
    base: Path  # the folder that relative roots start from


def split_by_content(content: str) -> int:
    """70 / 10 / 20 by hash, so that identical files stay together and no file's split depends on another."""
    share = int(content[:12], 16) / 16**12
    return TRAIN if share < 0.7 else VAL if share < 0.8 else TEST


def spread(items: list[Item]) -> list[Item]:
    """At most `PROBES` of `items`, evenly spaced."""
    return items[:: len(items) // PROBES + 1]


def storable(name: str) -> str:
    """A file's name as valid UTF-8, which the bytes of a name on disk need not be."""
    return name.encode(errors="backslashreplace").decode()


class Plan:
    """Places the shapes of `sources` in `store`, and adds their sources, classes and rows to `header`.

    Each draw of each listed shape is a numbered slot, and a row holds only its slot's number. Python objects
    are made for one shard at a time.
    """

    def __init__(self, store: Store, sources: list[Source], header: dict[str, Any]) -> None:
        self.table, self.sources, self.base = store.shapes, sources, Path.cwd()
        self.numbers = _register(store, sources, header["sources"])
        self.places = {number: place for place, number in enumerate(self.numbers)}
        labels = {e.label for source in sources for e in source.listing.entries if e.label is not None}
        header["classes"] += sorted(set(map(storable, labels)) - set(header["classes"]))
        classes = {name: number for number, name in enumerate(header["classes"])}
        self.labels = {None: NONE} | {label: classes[storable(label)] for label in labels}

        self.first_entry = [0, *accumulate(len(source.listing.entries) for source in sources)]
        draws = np.ones(self.first_entry[-1], np.int64)
        if store.sampling.draws > 1:
            training = (self._for_training(s, entry) for s in sources for entry in s.listing.entries)
            draws[np.fromiter(training, bool)] = store.sampling.draws
        self.first_slot = np.r_[0, draws.cumsum()]
        self.total = int(self.first_slot[-1])

        unplaced = np.ones(self.total, bool)
        slots = np.fromiter(self._held_slots(unplaced), np.int64)
        if len(header["sources"]) > len(sources):
            _refuse_nameless_rows(store, slots == NAMELESS)
        # Unwritten rows are filled first and in order, which puts a killed run's shapes where it would have.
        new = np.flatnonzero(unplaced)
        free = np.flatnonzero(slots == NAMELESS)[: len(new)]
        slots[free] = new[: len(free)]
        self.slots = np.r_[slots, new[len(free) :]]
        header["rows"] = len(self.slots)

    def orders(self) -> Iterator[Order]:
        for shard, start in enumerate(range(0, len(self.slots), self.table.shard_rows)):
            slots = self.slots[start : start + self.table.shard_rows]
            held = _identities(self.table, shard) if UNWANTED in slots else []
            entries = np.searchsorted(self.first_slot, slots, "right") - 1
            draws = slots - self.first_slot[entries]
            order = Order(shard, [], [], set(), self.base)
            for row, (slot, at, draw) in enumerate(np.column_stack([slots, entries, draws]).tolist()):
                identity, want = held[row] if slot == UNWANTED else None, None
                if slot >= 0:
                    place = bisect_right(self.first_entry, at) - 1
                    entry = self.sources[place].listing.entries[at - self.first_entry[place]]
                    identity = Identity(storable(entry.name), self.numbers[place], entry.item, draw)
                    want = self._wanted(self.sources[place], entry)
                order.identities.append(identity)
                order.wanted.append(want)
                if identity and identity.source in self.places:
                    order.sources.add(identity.source)
            yield order

    def _wanted(self, source: Source, entry: Entry) -> Wanted:
        split = None if entry.split is None else SPLITS.index(entry.split)
        up = AXES.index(source.up or default_up(entry.name))
        return Wanted(source.listing.root, entry.name, self.labels[entry.label], split, up)

    def _for_training(self, source: Source, entry: Entry) -> bool:
        if entry.split is not None or entry.label is None:
            return entry.split in (SPLITS[TRAIN], None)
        try:
            return split_by_content(content_hash(source.listing.root / entry.name, entry.item)) == TRAIN
        except ShapeError:
            return False  # its one row will record why

    def _held_slots(self, unplaced: np.ndarray) -> Iterator[int]:
        """The slot of each row that the store has, which is then struck from `unplaced`."""
        listed = (e.name for source in self.sources for e in source.listing.entries if self.table.rows)
        respelled = {storable(name): name for name in listed if not name.isascii() and storable(name) != name}
        for identities in each(self.table.root, partial(_identities, self.table), self.table.shards):
            for identity in identities:
                slot = NAMELESS if identity is None else self._slot(identity)
                if slot == UNWANTED and identity and identity.name in respelled:
                    slot = self._slot(identity._replace(name=respelled[identity.name]))
                if slot >= 0 and unplaced[slot]:
                    unplaced[slot] = False
                elif slot >= 0:  # an earlier row has it
                    slot = NAMELESS
                yield slot

    def _slot(self, identity: Identity) -> int:
        place = self.places.get(identity.source)
        if place is None or (at := _find(self.sources[place], identity.name, identity.item)) is None:
            return UNWANTED
        at += self.first_entry[place]
        slot = int(self.first_slot[at]) + identity.draw
        return slot if slot < self.first_slot[at + 1] else UNWANTED


def _find(source: Source, name: str, item: int) -> int | None:
    """The place of a shape among the source's entries, which are sorted."""
    entries = source.listing.entries
    at = bisect_left(entries, (name, item))
    return at if at < len(entries) and entries[at][:2] == (name, item) else None


def _identities(table: Table, shard: int) -> list[Identity | None]:
    """Each row's identity, read without the seals: no writer changes it, and no fill value is a valid one."""
    columns = []
    for name in IDENTITY:
        if (column := table.arrays[name].read(shard, table.size(shard))) is None:
            return [None] * table.size(shard)
        columns.append(column.tolist())
    return [found if found.name and min(found[1:]) >= 0 else None for found in map(Identity, *columns)]


def _refuse_nameless_rows(store: Store, nameless: np.ndarray) -> None:
    """Rows that damage has left without an identity may belong to a source that the command leaves out."""
    table = store.shapes
    for shard in table.shards:
        if (
            nameless[table.span(shard)].any()
            and table.was_sealed(shard)
            and not table.salvage(shard)[1].any()
        ):
            raise StoreError(
                f"shard {shard} of {store.path} is damaged, and may hold shapes of any of its sources; "
                "name all of them in one command, or make the store again with --overwrite"
            )


def _register(store: Store, sources: list[Source], records: list[dict[str, Any]]) -> list[int]:
    """The number of each source in `records`, where its present place and options are then written."""
    known = {place: n for n, record in enumerate(records) for place in places(record, store.path)}
    gone = [n for n in range(len(records)) if not store.source_path(n).exists()]
    numbers: dict[int, None] = {}  # in order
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
        numbers[number] = None
    return list(numbers)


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
    held, shared = 0, 0
    candidates: list[tuple[str, int, str]] = []
    for shard in store.shapes.shards:
        with suppress(StoreError):
            rows = store.shapes.read_shard(shard, ["name", "item", "hash", "source"])
            own = (rows.pop("source") == number) & (rows["hash"] != "")
            found = zip(*(column[own].tolist() for column in rows.values()), strict=True)
            listed = [row for row in found if _find(source, row[0], 0) is not None]
            held, shared = held + int(own.sum()), shared + len(listed)
            candidates += spread(listed)
    probes, same = spread(candidates), 0
    for name, item, content in probes:
        with suppress(ShapeError):
            same += content == content_hash(source.listing.root / name, item)
    return 2 * shared > held and 2 * same > len(probes)
