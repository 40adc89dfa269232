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
    from pgitool.pipeline.encode import encode as encode
    from pgitool.pipeline.sample import sample as sample
    from pgitool.store.inspect import info as info
    from pgitool.store.inspect import verify as verify
    from pgitool.store.store import open_store as open_store
    from pgitool.tasks.augment import Augmentation as Augmentation
    from pgitool.tasks.cls.evaluate import eval_cls as eval_cls
    from pgitool.tasks.cls.predict import predict_cls as predict_cls
    from pgitool.tasks.cls.train import train_cls as train_cls
    from pgitool.tasks.dataset import PgiDataset as PgiDataset
    from pgitool.tasks.dataset import PointDataset as PointDataset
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

_HOMES = {
    "Augmentation": "tasks.augment",
    "Cloud": "geometry.shapes",
    "Mesh": "geometry.shapes",
    "PgiDataset": "tasks.dataset",
    "PgiError": "errors",
    "PointDataset": "tasks.dataset",
    "compare": "tasks.pu.compare",
    "encode": "pipeline.encode",
    "eval_cls": "tasks.cls.evaluate",
    "eval_pu": "tasks.pu.evaluate",
    "eval_seg": "tasks.seg.evaluate",
    "find_duplicates": "tasks.search.duplicates",
    "grid_layout": "geometry.layout",
    "info": "store.inspect",
    "load_upsampler": "tasks.pu.models",
    "open_store": "store.store",
    "predict_cls": "tasks.cls.predict",
    "predict_seg": "tasks.seg.predict",
    "read_shape": "io.read",
    "sample": "pipeline.sample",
    "sample_shape": "geometry.sampling",
    "score_cloud": "tasks.pu.scores",
    "search": "tasks.search.nearest",
    "train_cls": "tasks.cls.train",
    "train_paranet": "tasks.paranet",
    "train_pu": "tasks.pu.train",
    "train_seg": "tasks.seg.train",
    "upsample": "tasks.pu.upsample",
    "upsample_cloud": "tasks.pu.upsample",
    "verify": "store.inspect",
    "write_cloud": "io.write",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pgitool' has no attribute {name!r}")
    return getattr(import_module(f"pgitool.{_HOMES[name]}"), name)
