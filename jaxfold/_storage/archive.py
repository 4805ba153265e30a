"""The file: a zip of NumPy arrays beside a JSON manifest. `docs/saving.md` gives the format."""

import io
import json
import os
import shutil
import uuid
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from .tree import decode, encode

_FORMAT = "jaxfold"
_VERSION = 1
_MANIFEST = "manifest.json"
_DAMAGE = zipfile.BadZipFile, EOFError, LookupError, OSError, RuntimeError, TypeError, ValueError


def save(path: str | os.PathLike[str], result: Any) -> None:
    """Write any result, or model, to one file. An existing file is replaced whole or not at all."""
    if not isinstance(path, str | os.PathLike):
        raise ValueError(
            f"save takes the path first and the result second, not {type(path)} first."
        )
    path, arrays = Path(path).resolve(), {}
    manifest = {"format": _FORMAT, "version": _VERSION, "result": encode(result, arrays)}
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: its folder does not exist.")
    draft = path.with_name(f".jaxfold-{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr(_MANIFEST, json.dumps(manifest, indent=1))
                for name, array in arrays.items():
                    with archive.open(name, "w", force_zip64=True) as member:
                        np.save(member, array, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote. Arrays come back as NumPy, in the dtype that they were saved in."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _read(archive, path)
        except _NewerFormatError:
            raise
        except _DAMAGE as error:
            raise ValueError(
                f"{path} is not a jaxfold file, or is truncated or damaged ({error})."
            ) from error


class _NewerFormatError(ValueError):
    pass


def _read(archive: zipfile.ZipFile, path: str | os.PathLike[str]) -> Any:
    manifest = json.loads(archive.read(_MANIFEST))
    if manifest["format"] != _FORMAT:
        raise ValueError(f"its format is {manifest['format']!r}")
    if manifest["version"] > _VERSION:
        raise _NewerFormatError(
            f"{path} has format version {manifest['version']}, but this jaxfold reads up to "
            f"version {_VERSION}. Upgrade jaxfold."
        )

    def read_array(name: str) -> np.ndarray:
        # Reading the member whole checks its CRC.
        return np.load(io.BytesIO(archive.read(name)), allow_pickle=False)

    return decode(manifest["result"], read_array)
