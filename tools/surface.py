"""Record the public interface of the installed package, so that the tests can hold later code to it.

python tools/surface.py tests/data/release_COMMIT.json
"""

import dataclasses
import inspect
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, get_args, get_type_hints

import weightspace as ws
from weightspace import estimators


def public(module: ModuleType) -> list[str]:
    """A module's `__all__`, or else its constants and what it defines without an underscore."""
    own = [
        name
        for name, value in vars(module).items()
        if name[0] != "_" and (name.isupper() or getattr(value, "__module__", None) == module.__name__)
    ]
    return getattr(module, "__all__", own)


def parameters(function: Any) -> list[str]:
    """Each as "name kind" or "name kind default"."""
    return [
        f"{p.name} {p.kind.name}" + ("" if p.default is p.empty else f" {p.default!r}")
        for p in inspect.signature(function).parameters.values()
    ]


def fields(kind: type) -> list[str]:
    """In order, as a named tuple can be unpacked."""
    names = (
        [f.name for f in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else getattr(kind, "_fields", [])
    )
    return [name for name in names if name[0] != "_"]


def _members(path: str, kind: type) -> Iterator[tuple[str, dict[str, Any]]]:
    for name, member in vars(kind).items():
        if isinstance(member, property) and name[0] != "_":
            yield f"{path}.{name}", {}
        elif inspect.isfunction(member) and (
            name in ("__call__", "__getitem__") or (name[0] != "_" and member.__doc__)
        ):
            yield f"{path}.{name}", {"parameters": parameters(member)}


def returned(function: Any) -> type | None:
    """The type of a function's result, if the package defines it."""
    kind = get_type_hints(function).get("return")
    if isinstance(kind, TypeVar):  # the function gives back what it takes, which is Draws or an estimator
        kind = get_args(kind.__bound__)[0]
    return kind if isinstance(kind, type) and kind.__module__.startswith("weightspace") else None


def surface(module: ModuleType = ws, prefix: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    for name in public(module):
        path, value = prefix + name, getattr(module, name)
        if isinstance(value, ModuleType):
            yield from surface(value, f"{path}.")
        elif isinstance(value, type):
            # A class whose fields are all private is made by the package alone.
            yield path, {"fields": fields(value)} | ({"parameters": parameters(value)} if fields(value) else {})
            yield from _members(path, value)
        elif callable(value):
            kind = returned(value)
            yield path, {"parameters": parameters(value)} | ({"returns": fields(kind)} if kind else {})
        else:
            yield path, {}


if __name__ == "__main__":
    lines = (
        f"{json.dumps(path)}: {json.dumps(entry)}" for path, entry in [*surface(), *surface(estimators, "estimators.")]
    )
    Path(sys.argv[1]).write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
