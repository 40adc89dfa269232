"""Write a small labelled set of furniture and tableware, each shape with proportions of its own.

python examples/make_shapes.py meshes/ [--per-class 60] [--parts]
"""

from pathlib import Path

import click
import numpy as np

SEGMENTS = 24


def lathe(profile, at=(0, 0, 0), segments=SEGMENTS):
    """The surface swept by turning the (radius, height) pairs of `profile` about z."""
    radius, height = np.array(profile, dtype=float).T
    angle = (np.arange(segments) + 0.5) * 2 * np.pi / segments
    rings = [np.outer(radius, np.cos(angle)), np.outer(radius, np.sin(angle)), np.outer(height, angle**0)]
    grid = np.arange(len(radius) * segments).reshape(-1, segments)
    beside = np.roll(grid, -1, axis=1)
    quads = np.stack([grid[:-1], beside[:-1], beside[1:], grid[1:]], axis=2).reshape(-1, 4)
    return np.stack(rings, axis=2).reshape(-1, 3) + at, np.vstack([quads[:, :3], quads[:, [0, 2, 3]]])


def rod(radius, height, at=(0, 0, 0), segments=SEGMENTS):
    return lathe([(0, 0), (radius, 0), (radius, height), (0, height)], at, segments)


def box(size, at=(0, 0, 0)):
    """A box that stands on the point `at`."""
    vertices, faces = rod(0.5**0.5, 1, segments=4)
    return vertices * size + at, faces


def on_legs(u, width, depth, height, top="seat"):
    thick, inset = u(0.03, 0.08), u(0.75, 0.95) / 2
    legs = [
        box((thick, thick, height), (x * width, y * depth, 0))
        for x in (-inset, inset)
        for y in (-inset, inset)
    ]
    return {"leg": legs, top: [box((width, depth, u(0.02, 0.08)), (0, 0, height))]}


def table(u):
    return on_legs(u, u(0.8, 1.8), u(0.6, 1.1), u(0.4, 0.9), "top")


def chair(u):
    width, depth, height = u(0.4, 0.7), u(0.4, 0.6), u(0.35, 0.6)
    return on_legs(u, width, depth, height) | {
        "back": [box((width, 0.04, u(0.2, 0.7)), (0, depth / 2, height))]
    }


def bench(u):
    width, depth, height = u(0.7, 2.0), u(0.35, 0.6), u(0.3, 0.5)
    return on_legs(u, width, depth, height) | {
        "back": [box((width, 0.04, u(0.1, 0.45)), (0, depth / 2, height))]
    }


def shelf(u):
    width, depth, height, boards = u(0.6, 1.4), u(0.25, 0.5), u(0.8, 2.0), int(u(3, 7))
    sides = [box((0.03, depth, height), (x * width / 2, 0, 0)) for x in (-1, 1)]
    return {
        "side": sides,
        "board": [box((width, depth, 0.03), (0, 0, z)) for z in np.linspace(0, height, boards)],
    }


def lamp(u):
    height, shade = u(0.5, 1.5), u(0.15, 0.4)
    hood = lathe([(shade, height - u(0.1, 0.2)), (shade * u(0.3, 0.9), height + u(0.05, 0.2))])
    return {"base": [rod(u(0.1, 0.25), 0.03)], "pole": [rod(u(0.01, 0.03), height)], "shade": [hood]}


def bottle(u):
    body, neck, shoulder = u(0.15, 0.35), u(0.04, 0.1), u(0.5, 1.0)
    top = shoulder + u(0.25, 0.6)
    profile = [(0, 0), (body, 0), (body, shoulder), (neck, shoulder + u(0.05, 0.25)), (neck, top)]
    return {"body": [lathe(profile)]}


def vase(u):
    height = np.linspace(0, 1, 16)
    radius = u(0.18, 0.35) * (1 + u(0.2, 0.55) * np.sin(height * u(4, 8) + u(-1, 0.5)))
    return {"body": [lathe([(0, 0), *zip(radius, height, strict=True)])]}


def mug(u):
    radius, height, ring = u(0.3, 0.5), u(0.7, 1.2), u(0.16, 0.26)
    angle = np.linspace(0, 2 * np.pi, 9)
    vertices, faces = lathe(np.stack([ring + 0.04 * np.cos(angle), 0.04 * np.sin(angle)], axis=1))
    handle = vertices[:, [0, 2, 1]] + (radius + 0.7 * ring, 0, height / 2), faces
    return {"body": [lathe([(0, 0), (radius * u(0.7, 1), 0), (radius, height)])], "handle": [handle]}


CLASSES = (bench, bottle, chair, lamp, mug, shelf, table, vase)


def write_off(path, parts):
    starts = np.cumsum([0] + [len(vertices) for vertices, _ in parts])
    faces = np.vstack([faces + start for (_, faces), start in zip(parts, starts, strict=False)])
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        file.write(f"OFF\n{starts[-1]} {len(faces)} 0\n")
        np.savetxt(file, np.vstack([vertices for vertices, _ in parts]), "%.6f")
        np.savetxt(file, faces, "3 %d %d %d")


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(path_type=Path))
@click.option(
    "--per-class", default=60, show_default=True, help="Shapes per class; a quarter are test shapes."
)
@click.option("--parts", "labelled", is_flag=True, help="Also write the part of each face, to <name>.seg.")
def main(folder, per_class, labelled):
    for label, make in enumerate(CLASSES):
        for number in range(per_class):
            split = "test" if number % 4 == 3 else "train"
            parts = make(np.random.default_rng((label, number)).uniform)
            path = folder / make.__name__ / split / f"{make.__name__}_{number:04d}.off"
            write_off(path, [piece for pieces in parts.values() for piece in pieces])
            if labelled:
                lines = (f"{name}\n" * len(faces) for name, pieces in parts.items() for _, faces in pieces)
                path.with_suffix(".seg").write_text("".join(lines))
    click.echo(f"{folder}: {per_class * len(CLASSES)} meshes in {len(CLASSES)} classes")


if __name__ == "__main__":
    main()
