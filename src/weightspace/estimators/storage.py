"""The zip file behind an estimator's `save` and `load`. The book's page on files describes the format."""

import json
import os
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from weightspace.base import files
from weightspace.draws.draws import load
from weightspace.network.activations import LeakyReLU

_FORMAT, _VERSION = "weightspace.estimator", 2


def write(path: str | os.PathLike[str], kind: str, attributes: Mapping[str, Any]) -> None:
    """Store the public `attributes` of an estimator whose class is named `kind`."""
    fields = {name: value for name, value in attributes.items() if name != "draws_" and name[0] != "_"}
    about = {"format": _FORMAT, "format_version": _VERSION, "type": kind, "fields": fields}
    with files.atomic(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        archive.writestr("estimator.json", json.dumps(about, default=_to_json, allow_nan=False))
        with tempfile.TemporaryDirectory() as folder:
            attributes["draws_"].save(Path(folder, "draws.nc"))
            archive.write(Path(folder, "draws.nc"), "draws.nc")


def read(path: str | os.PathLike[str], kind: str) -> dict[str, Any]:
    """The attributes of a stored estimator, whose class must be named `kind`."""
    try:
        with zipfile.ZipFile(Path(path).expanduser()) as archive, tempfile.TemporaryDirectory() as folder:
            about = json.loads(archive.read("estimator.json"), object_hook=_from_json)
            if (version := about["format_version"]) > _VERSION:
                raise ValueError(f"{path} has format version {version}, newer than {_VERSION}: upgrade weightspace")
            draws = load(archive.extract("draws.nc", folder))
    except (zipfile.BadZipFile, KeyError) as error:
        raise ValueError(f"{path} is damaged, or was not written by {kind}.save ({error})") from None
    if about["type"] != kind:
        raise ValueError(f"{path} holds a {about['type']}: use {about['type']}.load")
    return (_from_version_1(about["fields"]) if version == 1 else about["fields"]) | {"draws_": draws}


def _from_version_1(fields: dict[str, Any]) -> dict[str, Any]:
    """Version 1 fitted the rows as they came, knew only Gaussian errors, and kept no record of the fit's settings."""
    fields = fields | ({"likelihood": "gaussian"} if "heteroscedastic" in fields else {})
    settings = {name: value for name, value in fields.items() if not name.endswith("_")}
    return fields | {"merges_rows_": False, "settings_": settings}


def _to_json(value: object) -> object:
    match value:
        case np.ndarray():  # JSON has no infinity, so that is written as text
            return {"array": ["inf" if v == np.inf else v for v in value.tolist()], "dtype": value.dtype.str}
        case np.generic():
            return value.item()
        case LeakyReLU():
            return {"slope": value.slope}
        case np.random.RandomState():
            return {"generator": value.get_state()}
    raise TypeError(f"cannot save {value!r}: settings and labels must be numbers or strings")


def _from_json(entry: dict[str, Any]) -> object:
    match entry:
        case {"array": values, "dtype": dtype}:
            return np.array(values, dtype)
        case {"slope": slope}:
            return LeakyReLU(slope)
        case {"generator": state}:
            generator = np.random.RandomState()
            generator.set_state(tuple(state))
            return generator
    return {name: tuple(value) if isinstance(value, list) else value for name, value in entry.items()}
