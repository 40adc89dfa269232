"""Each fast part of the pipeline against its plain twin."""

import numpy as np
import pytest
import torch
from pu_shapes import sphere
from scipy.spatial.distance import cdist, pdist

from pgitool.geometry.charts import locate
from pgitool.geometry.patches import compact_groups, lay_out, link_points, subgraph, with_margin
from pgitool.geometry.poisson import poisson_select
from pgitool.geometry.spread import fill_gaps
from pgitool.models.layers import local_frames


def even_sphere(count):
    points = sphere(10 * count, 2)
    return points[poisson_select(points, count)]


def test_spacing_is_the_root_of_the_area_that_a_point_has():
    assert np.median(link_points(sphere(3000)).spacing) == pytest.approx(np.sqrt(4 * np.pi / 3000), rel=0.1)


def test_a_patch_holds_every_point_and_its_links():
    graph = link_points(sphere(90))
    patch = lay_out(graph)
    pixels = patch.image.reshape(-1, 3)
    assert patch.image.shape == (10, 10, 3)
    assert (patch.links[patch.pixels] == patch.pixels[graph.links]).all()
    expected = cdist(graph.points, graph.points) / np.median(graph.spacing)
    assert cdist(pixels[patch.pixels], pixels[patch.pixels]) == pytest.approx(expected, abs=1e-5)


def test_groups_cover_the_cloud_and_their_margins_keep_its_links():
    graph = link_points(sphere(1000))
    groups = list(compact_groups(graph.points, 200))
    assert sorted(np.concatenate(groups)) == list(range(1000))
    assert max(map(len, groups)) <= 200
    rows = with_margin(graph, groups[0])
    assert (rows[subgraph(graph, rows).links[: len(groups[0]), :16]] == graph.links[groups[0], :16]).all()


def test_locate_finds_the_nearest_points():
    graph, points = link_points(even_sphere(300)), sphere(100, 1)
    order = np.argsort(cdist(points, graph.points), axis=1)
    rows, offsets = locate(graph, points, order[:, 1].astype(np.int32), 3)
    assert (order[:, :3] == rows.T).all()
    assert pytest.approx(points[:, None] - graph.points[rows.T], abs=1e-6) == offsets.T


def test_filling_gaps_covers_as_well_as_farthest_point_sampling():
    graph, candidates = link_points(even_sphere(100)), sphere(3000, 1)
    candidates = candidates[np.argsort(cdist(candidates, graph.points).argmin(1))]
    table = cdist(candidates, graph.points)
    parents, room = table.argmin(1).astype(np.int32), table.min(1)
    for _ in range(300):
        room = np.minimum(room, np.linalg.norm(candidates - candidates[room.argmax()], axis=1))
    picks = fill_gaps(graph, np.ones(100), graph.points, candidates, parents, 300)
    found = np.concatenate([graph.points, candidates[picks]])
    assert len(found) == 400
    assert cdist(candidates, found).min(1).max() < 1.05 * room.max()
    assert pdist(found).min() > 0.95 * room.max()


def test_plane_normals_agree_with_an_eigensolver():
    torch.manual_seed(0)
    turns = torch.linalg.qr(torch.randn(50, 3, 3))[0]
    offsets = (torch.randn(50, 16, 3) * torch.tensor([1, 0.8, 0.1])) @ turns
    weights = (-0.6 * offsets.square().sum(2, keepdim=True)).softmax(1)
    centred = offsets - (offsets * weights).sum(1, keepdim=True)
    expected = torch.linalg.eigh(centred.mT @ (centred * weights))[1][..., 0]
    assert (local_frames.plane_normals(offsets.permute(2, 1, 0)).T * expected).sum(1).abs().min() > 0.9999


def test_a_sheet_fit_recovers_a_quadric_from_the_points_it_trusts():
    torch.manual_seed(0)
    truth, (x, y) = torch.randn(6, 5), torch.randn(2, 20, 5)
    z, weights = local_frames.height(truth, x, y), torch.ones(20, 5)
    z[:4], weights[:4] = 9, 0
    found = local_frames.fit_sheets(torch.stack([x, y, z]), weights, torch.full((5, 6), 1e-6))
    torch.testing.assert_close(found, truth, atol=1e-3, rtol=0)
