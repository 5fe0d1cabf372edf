"""Finds the user's own function from its `module:name`."""

import importlib
import sys
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any, cast

from flexure.core.errors import InputError


def import_function(spec: str) -> Callable[..., Any]:
    """Imports `module:name` or `path/to/file.py:name`, looking in the working folder too."""
    where, _, name = spec.rpartition(":")
    if not where or not name:
        raise InputError(f"{spec!r} does not name a function: write module:function")
    folder = Path.cwd()
    if where.endswith(".py"):
        folder, where = Path(where).resolve().parent, Path(where).stem
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    try:
        found = reduce(getattr, name.split("."), importlib.import_module(where))
    except Exception as error:
        raise InputError(f"cannot load {spec}: {type(error).__name__}: {error}") from error
    if not callable(found):
        raise InputError(f"{spec} is not a function")
    return cast("Callable[..., Any]", found)
