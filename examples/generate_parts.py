"""Generate machined-looking meshes to train the upsampler on: creases, thin walls, tubes and open borders.

pip install manifold3d
python examples/generate_parts.py OUT [--count 260] [--seed 0]
"""

from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
from manifold3d import CrossSection, JoinType, Manifold

Rng = np.random.Generator
Triangles = tuple[np.ndarray, np.ndarray]


def thickness(rng: Rng, least: float = 0.015, most: float = 0.25) -> float:
    return float(np.exp(rng.uniform(np.log(least), np.log(most))))


def segments(rng: Rng) -> int:
    return int(rng.choice([6, 8, 16, 32, 48, 64], p=[0.06, 0.06, 0.1, 0.28, 0.3, 0.2]))


def outline(rng: Rng) -> CrossSection:
    """A star-shaped polygon, a gear or a rectangle, with rounded corners half of the time."""
    kind = rng.integers(4)
    if kind == 0:
        section = CrossSection.square(tuple(rng.uniform(0.4, 1.8, 2)), center=True)
    else:
        corners = 4 * int(rng.integers(4, 12)) if kind == 1 else int(rng.integers(4, 11))
        angle = (np.arange(corners) + rng.uniform(-0.3, 0.3, corners) * (kind > 1)) * 2 * np.pi / corners
        teeth = 0.9 - rng.uniform(0.1, 0.3) * (np.arange(corners) // 2 % 2)
        radius = teeth if kind == 1 else rng.uniform(0.35, 1.0, corners)
        section = CrossSection([np.stack([radius * np.cos(angle), radius * np.sin(angle)], 1)])
    if rng.random() < 0.5:
        section = section.offset(rng.uniform(0.04, 0.25), JoinType.Round, 2.0, 32)
    return section


def box(rng: Rng) -> Manifold:
    size = rng.uniform(0.3, 1.8, 3)
    if rng.random() < 0.35:
        size[rng.integers(3)] = thickness(rng)
    if rng.random() < 0.7:
        return Manifold.cube(tuple(size), center=True)
    ball = Manifold.sphere(thickness(rng, 0.03, 0.2), 16)
    corners = (np.indices((2, 2, 2)).reshape(3, -1).T - 0.5) * size
    return Manifold.batch_hull([ball.translate(tuple(corner)) for corner in corners])


def cylinder(rng: Rng) -> Manifold:
    radius = thickness(rng, 0.04, 0.8)
    top = radius if rng.random() < 0.7 else radius * rng.uniform(0, 1)
    return Manifold.cylinder(rng.uniform(0.2, 2.2), radius, top, segments(rng), center=True)


def ellipsoid(rng: Rng) -> Manifold:
    return Manifold.sphere(1.0, 48).scale(tuple(rng.uniform(0.1, 0.9, 3)))


def ring(rng: Rng) -> Manifold:
    profile = CrossSection.circle(1.0, 24) if rng.random() < 0.6 else outline(rng)
    size = thickness(rng, 0.03, 0.3)
    return profile.scale((size, size)).translate((rng.uniform(0.4, 0.9), 0)).revolve(64)


def extrusion(rng: Rng) -> Manifold:
    height = thickness(rng, 0.03, 1.6)
    top = (rng.uniform(0, 1),) * 2 if rng.random() < 0.25 else (1.0, 1.0)
    twist = rng.uniform(-90, 90) * height if rng.random() < 0.15 else 0.0
    solid = outline(rng).extrude(height, 24 if twist else 0, twist, top)
    return solid.translate((0, 0, -height / 2))


def turned(rng: Rng) -> Manifold:
    """What a lathe makes: steps and tapers, or a smooth vase."""
    if rng.random() < 0.6:
        steps = int(rng.integers(2, 7))
        height = np.repeat(np.sort(rng.uniform(-1, 1, steps + 1)), 2)[1:-1]
        radius = np.repeat(rng.uniform(0.12, 0.8, steps), 2)
        radius *= np.where(rng.random(2 * steps) < 0.25, rng.uniform(0.6, 1, 2 * steps), 1)
    else:
        height = np.linspace(-0.9, 0.9, 40)
        radius = 0.45 + sum(rng.uniform(0, 0.13) * np.sin(k * height + rng.uniform(0, 7)) for k in (2, 4, 7))
    profile = np.array([(0, height[0]), *zip(radius, height, strict=True), (0, height[-1])])
    return CrossSection([profile]).revolve(48)


def polyhedron(rng: Rng) -> Manifold:
    return Manifold.hull_points(rng.uniform(-0.9, 0.9, (int(rng.integers(5, 24)), 3)))


PRIMITIVES: tuple[Callable[[Rng], Manifold], ...] = (
    *(box, box, box, cylinder, cylinder, extrusion, extrusion, turned),
    *(ellipsoid, ring, polyhedron),
)


def primitive(rng: Rng) -> Manifold:
    return PRIMITIVES[rng.integers(len(PRIMITIVES))](rng)


def placed(solid: Manifold, rng: Rng) -> Manifold:
    turn = 90.0 * rng.integers(4, size=3) if rng.random() < 0.8 else rng.uniform(0, 360, 3)
    shift = rng.uniform(-0.6, 0.6, 3) * (rng.random(3) < 0.65)
    return solid.scale((rng.uniform(0.45, 1),) * 3).rotate(tuple(turn)).translate(tuple(shift))


def machined(rng: Rng) -> Manifold:
    solid = primitive(rng)
    if rng.random() < 0.25:  # hollow it into a cup or a casing
        wall = thickness(rng, 0.04, 0.3)
        solid -= solid.scale((1 - wall, 1 - wall, 1)).translate((0, 0, wall / 2))
    for _ in range(rng.integers(1, 7)):
        other = placed(primitive(rng), rng)
        if rng.random() < 0.25:
            other += other.mirror((1, 0, 0))
        changed = solid + other if rng.random() < 0.55 else solid - other
        if changed.volume() > 0.3 * solid.volume():
            solid = changed
    return solid


def furniture(rng: Rng) -> Manifold:
    """Boards joined by rods."""
    solid = Manifold()
    for _ in range(rng.integers(1, 4)):
        board = outline(rng).extrude(thickness(rng, 0.02, 0.15)).translate((0, 0, rng.uniform(-0.6, 0.6)))
        solid += board.rotate((rng.choice([0, 0, 80, 90]), 0, 0))
    for _ in range(rng.integers(1, 4)):
        rod = Manifold.cylinder(
            rng.uniform(0.8, 1.6), thickness(rng, 0.02, 0.1), -1, rng.choice([4, 16]), True
        )
        rod = rod.rotate((rng.choice([0, 0, 10, 90]), 0, 0)).translate((*rng.uniform(0.1, 0.55, 2), 0))
        rod += rod.mirror((1, 0, 0))
        solid += rod + rod.mirror((0, 1, 0))
    return solid


def triangles(solid: Manifold) -> Triangles:
    mesh = solid.to_mesh()
    return np.array(mesh.vert_properties[:, :3], np.float64), np.array(mesh.tri_verts, np.int64)


def rippled(vertices: np.ndarray, rng: Rng, frequency: float, slope: float) -> np.ndarray:
    """Move the vertices by a sum of plane waves."""
    waves = rng.normal(size=(3, 12)) * frequency
    phases = vertices @ waves + rng.uniform(0, 7, 12)
    return vertices + np.sin(phases) @ rng.normal(size=(12, 3)) * slope / (frequency * 12**0.5)


def opened(solid: Manifold, rng: Rng) -> Triangles:
    """The surface outside a cutter, without the faces that would close the cut."""
    cutter = Manifold.cube((6, 6, 3), True).translate((0, 0, -1.5)).rotate(tuple(rng.uniform(0, 360, 3)))
    cutter = (cutter + placed(ellipsoid(rng), rng)).as_original()
    mesh = (solid - cutter).to_mesh()
    origin = np.repeat(mesh.run_original_id, np.diff(mesh.run_index) // 3)
    faces = np.array(mesh.tri_verts, np.int64)[origin != cutter.original_id()]
    return np.array(mesh.vert_properties[:, :3], np.float64), faces


def part(rng: Rng) -> Triangles:
    kind = rng.choice(["machined", "bent", "furniture", "blob", "open"], p=[0.45, 0.15, 0.12, 0.13, 0.15])
    if kind == "furniture":
        return triangles(furniture(rng))
    if kind == "open":
        return opened(machined(rng), rng)
    if kind == "blob":
        solid = ring(rng) + placed(ellipsoid(rng), rng) if rng.random() < 0.5 else ellipsoid(rng)
        vertices, faces = triangles(solid.refine_to_length(0.04))
        return rippled(rippled(vertices, rng, 2, 0.4), rng, rng.uniform(4, 10), rng.uniform(0, 0.25)), faces
    if kind == "bent":
        vertices, faces = triangles(machined(rng).refine_to_length(0.07))
        return rippled(vertices, rng, 1.5, 0.3), faces
    return triangles(machined(rng))


@click.command()
@click.argument("out", type=click.Path(file_okay=False, path_type=Path))
@click.option("--count", default=260, show_default=True)
@click.option("--seed", default=0, show_default=True)
def main(out: Path, count: int, seed: int) -> None:
    """Write COUNT meshes to the folder OUT."""
    out.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        rng = np.random.default_rng((seed, number))
        vertices, faces = part(rng)
        while len(faces) < 4:  # the cutter took everything
            vertices, faces = part(rng)
        with (out / f"part-{seed}-{number:04}.off").open("w") as file:
            file.write(f"OFF\n{len(vertices)} {len(faces)} 0\n")
            np.savetxt(file, vertices, "%.6f")
            np.savetxt(file, faces, "3 %d %d %d")


if __name__ == "__main__":
    main()
