"""Formats, encoders and models from outside the package.

A program calls a `register_*` function. An installed package does so in a module that it names in the entry
point group `pgitool.plugins`, which makes the name known to the command line too.
"""

import pickle
import threading
from collections.abc import Callable
from functools import partial, wraps
from typing import ParamSpec

from pgitool.errors import PgiError
from pgitool.report import log

GROUP = "pgitool.plugins"

Arguments = ParamSpec("Arguments")

_lock = threading.RLock()  # A plugin may look up a name while it is imported.
_loaded = False
_calls: dict[tuple[str, object], Callable[[], None]] = {}
_applied = b""


def load_plugins() -> None:
    """Import the installed plugins, once. Call it when a name is not built in, or to list all names."""
    global _loaded
    with _lock:
        if _loaded:
            return
        _loaded = True
        from importlib.metadata import entry_points

        for point in sorted(entry_points(group=GROUP), key=lambda point: point.name):
            try:
                point.load()
            except Exception as error:  # A broken plugin must not stop commands that do not need it.
                log.warning("The plugin %s is skipped: %s: %s", point.name, type(error).__name__, error)


def registration(register: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """Decorates a `register_*(name, ...)` function whose effect is needed in worker processes too."""

    @wraps(register)
    def recorded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        register(*args, **kwargs)
        _calls[register.__name__, (*args, *kwargs.values())[0]] = partial(recorded, *args, **kwargs)

    return recorded


def pack_registrations() -> bytes:
    """What this process has registered, for `apply_registrations` in a worker. Empty if there is nothing."""
    if not _calls:
        return b""
    import cloudpickle  # Unlike pickle, it carries functions that are defined in a script or notebook.

    try:
        return cloudpickle.dumps(list(_calls.values()))
    except (pickle.PicklingError, TypeError) as error:
        raise PgiError(
            f"a registered function cannot be sent to the workers ({error})", "define it in a module"
        ) from error


def apply_registrations(packed: bytes) -> None:
    """Repeat the registrations of the process that gave this one its work. Cheap when called again."""
    global _applied
    with _lock:
        if packed and packed != _applied:
            try:
                calls = pickle.loads(packed)
            except (ImportError, AttributeError) as error:
                raise PgiError(
                    f"a worker lacks a registered function ({error})", "install it there"
                ) from error
            for call in calls:
                call()
            _applied = packed
