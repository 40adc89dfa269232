"""Point geometry images: 3D shapes as small images, cached in Zarr and served to light 2D networks.

`__init__.pyi` lists the public names. Each is imported on first use, so only what needs torch waits for it.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
