"""Segmenters that ignore the image, each with about as many multiplications as `window-unet`."""

from torch import nn

from pgitool.models.layers.backbones import EdgeConv
from pgitool.models.layers.neighbours import nearest_rows
from pgitool.models.seg.segmenters import Kind
from pgitool.models.seg.window_unet import dense, point_features


class PerPixel(nn.Module):
    """A per-point MLP, told the category and the global maximum of its own features."""

    def __init__(self, categories, width):
        super().__init__()
        self.outputs = width
        self.first, self.second = dense(8, width), dense(width, width)
        self.wide, self.shape = (
            nn.Linear(width, width),
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width)),
        )
        self.category, self.own = nn.Embedding(categories, width), nn.Linear(width, width, bias=False)
        self.last = nn.Sequential(nn.BatchNorm1d(width), nn.ReLU(inplace=True), dense(width, width))

    def local(self, points):
        return self.second(self.first(point_features(points[..., 0].mT).flatten(0, 1)))

    def forward(self, points, counts, index, category):
        own, size = self.local(points), (len(points), points.shape[2])
        whole = self.shape(self.wide(own).unflatten(0, size).max(dim=1).values) + 0.5 * self.category(
            category
        )
        return self.last((self.own(own).unflatten(0, size) + whole[:, None]).flatten(0, 1)).unflatten(0, size)


class Knn(PerPixel):
    """The same, after three edge convolutions on the 16 nearest points, ever more widely spaced."""

    def __init__(self, categories, width):
        super().__init__(categories, width)
        self.edges = nn.ModuleList(EdgeConv(inputs, width) for inputs in (8, width, width))
        self.norms = nn.ModuleList(nn.BatchNorm2d(width) for _ in self.edges)
        del self.first, self.second

    def local(self, points):
        xyz = points[:, :3, :, 0].mT
        values, total = point_features(points[..., 0].mT).mT[..., None], 0
        for edge, norm, share in zip(self.edges, self.norms, (1, 4, 16), strict=True):
            near = nearest_rows(xyz[:, : xyz.shape[1] // share], xyz, 16)  # points are in random order
            values = norm(edge(values, near))
            total = total + values
        return total[..., 0].mT.flatten(0, 1)


BASELINES = {
    "per-pixel": Kind(PerPixel, {"width": 88}, images=False),
    "knn": Kind(Knn, {"width": 64}, images=False),
}
