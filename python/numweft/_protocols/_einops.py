"""A back end for einops, which looks among the subclasses of its `AbstractBackend`.

Importing einops here would slow every program, so the class is defined once einops is imported.
"""

import functools
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from numweft import _core

BACKENDS = "einops._backends"


def _define_backend(backends: ModuleType) -> None:
    functions: dict[str, Any] = {
        "is_appropriate_type": lambda x: isinstance(x, _core.Tensor),
        "stack_on_zeroth_dimension": _core.stack,
        "tile": _core.tile,
        "concat": _core.concat,
        "add_axis": _core.expand_dims,
        "is_float_type": lambda x: x.dtype.kind == "f",
        "einsum": _core.einsum,
    }
    members = {name: staticmethod(function) for name, function in functions.items()}
    # A class lives only while something refers to it.
    globals()["NumweftBackend"] = type(
        "NumweftBackend", (backends.AbstractBackend,), {"framework_name": "numweft", **members}
    )


class _Watcher:
    """An import finder that leaves the finding to the others, and acts after einops has loaded."""

    def find_spec(self, name: str, _path: object, _target: object = None) -> ModuleSpec | None:
        if name != BACKENDS:
            return None
        from importlib.util import find_spec

        sys.meta_path.remove(self)
        spec = find_spec(name)
        if spec is not None and spec.loader is not None:
            load = spec.loader.exec_module

            @functools.wraps(load)
            def load_and_define(module: ModuleType) -> None:
                load(module)
                if module.__name__ == BACKENDS:
                    _define_backend(module)

            setattr(spec.loader, "exec_module", load_and_define)  # noqa: B010
        return spec


def register_on_import() -> None:
    if BACKENDS in sys.modules:
        _define_backend(sys.modules[BACKENDS])
    else:
        sys.meta_path.insert(0, _Watcher())
