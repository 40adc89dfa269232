"""Point geometry images: 3D shapes as small images, cached in Zarr and served to light 2D networks.

Each name is imported on first use, so that only what needs torch waits for it.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pgitool.errors import PgiError as PgiError
    from pgitool.geometry.layout import grid_layout as grid_layout
    from pgitool.geometry.sampling import sample_shape as sample_shape
    from pgitool.geometry.shapes import Cloud as Cloud
    from pgitool.geometry.shapes import Mesh as Mesh
    from pgitool.io.read import read_shape as read_shape
    from pgitool.io.write import write_cloud as write_cloud
    from pgitool.json_schemas import schema as schema
    from pgitool.pipeline.encode import encode as encode
    from pgitool.pipeline.sample import sample as sample
    from pgitool.store.inspect import info as info
    from pgitool.store.inspect import verify as verify
    from pgitool.store.store import Store as Store
    from pgitool.store.store import open_store as open_store
    from pgitool.tasks.arrays import Pgi as Pgi
    from pgitool.tasks.arrays import embed_points as embed_points
    from pgitool.tasks.arrays import encode_points as encode_points
    from pgitool.tasks.arrays import sample_mesh as sample_mesh
    from pgitool.tasks.arrays import upsample_points as upsample_points
    from pgitool.tasks.augment import Augmentation as Augmentation
    from pgitool.tasks.cls.evaluate import eval_cls as eval_cls
    from pgitool.tasks.cls.predict import predict_cls as predict_cls
    from pgitool.tasks.cls.train import train_cls as train_cls
    from pgitool.tasks.dataset import PgiDataset as PgiDataset
    from pgitool.tasks.dataset import PointDataset as PointDataset
    from pgitool.tasks.export.export import export as export
    from pgitool.tasks.paranet import train_paranet as train_paranet
    from pgitool.tasks.pu.compare import compare as compare
    from pgitool.tasks.pu.evaluate import eval_pu as eval_pu
    from pgitool.tasks.pu.models import load_upsampler as load_upsampler
    from pgitool.tasks.pu.scores import score_cloud as score_cloud
    from pgitool.tasks.pu.train import train_pu as train_pu
    from pgitool.tasks.pu.upsample import upsample as upsample
    from pgitool.tasks.pu.upsample import upsample_cloud as upsample_cloud
    from pgitool.tasks.search.duplicates import find_duplicates as find_duplicates
    from pgitool.tasks.search.nearest import search as search
    from pgitool.tasks.seg.evaluate import eval_seg as eval_seg
    from pgitool.tasks.seg.predict import predict_seg as predict_seg
    from pgitool.tasks.seg.train import train_seg as train_seg
    from pgitool.tasks.show.show import show as show
    from pgitool.tasks.stream import PgiStream as PgiStream

_HOMES = {
    "Augmentation": "tasks.augment",
    "Cloud": "geometry.shapes",
    "Mesh": "geometry.shapes",
    "Pgi": "tasks.arrays",
    "PgiDataset": "tasks.dataset",
    "PgiStream": "tasks.stream",
    "PgiError": "errors",
    "PointDataset": "tasks.dataset",
    "Store": "store.store",
    "compare": "tasks.pu.compare",
    "embed_points": "tasks.arrays",
    "encode": "pipeline.encode",
    "encode_points": "tasks.arrays",
    "eval_cls": "tasks.cls.evaluate",
    "eval_pu": "tasks.pu.evaluate",
    "eval_seg": "tasks.seg.evaluate",
    "export": "tasks.export.export",
    "find_duplicates": "tasks.search.duplicates",
    "grid_layout": "geometry.layout",
    "info": "store.inspect",
    "load_upsampler": "tasks.pu.models",
    "open_store": "store.store",
    "predict_cls": "tasks.cls.predict",
    "predict_seg": "tasks.seg.predict",
    "read_shape": "io.read",
    "sample": "pipeline.sample",
    "sample_mesh": "tasks.arrays",
    "sample_shape": "geometry.sampling",
    "schema": "json_schemas",
    "score_cloud": "tasks.pu.scores",
    "search": "tasks.search.nearest",
    "show": "tasks.show.show",
    "train_cls": "tasks.cls.train",
    "train_paranet": "tasks.paranet",
    "train_pu": "tasks.pu.train",
    "train_seg": "tasks.seg.train",
    "upsample": "tasks.pu.upsample",
    "upsample_cloud": "tasks.pu.upsample",
    "upsample_points": "tasks.arrays",
    "verify": "store.inspect",
    "write_cloud": "io.write",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pgitool' has no attribute {name!r}")
    return getattr(import_module(f"pgitool.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
