"""Results as JSON with their arrays set aside, and back."""

import dataclasses
import datetime
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from .._boundary.arrays import is_traced
from .._folding.method import Auto
from .records import RECORDS

_RECORD_NAMES = {record: name for name, record in RECORDS.items()}


def encode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """JSON for `value`. Its arrays are added to `arrays`, under the names that the JSON cites."""
    if type(value) in _RECORD_NAMES:
        fields = {name: encode(getattr(value, name), arrays) for name in _fields(type(value))}
        return {"record": _RECORD_NAMES[type(value)], "fields": fields}
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        if is_traced(value):
            raise ValueError("A traced result cannot be saved. Return it from jit or vmap first.")
        name = f"{len(arrays)}.npy"
        arrays[name] = np.asarray(value)
        return {"array": name}
    if isinstance(value, Auto):
        return {"auto": True}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if type(value) is tuple:
        return [encode(item, arrays) for item in value]
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if type(value) in (datetime.date, datetime.datetime):
        return {type(value).__name__: value.isoformat()}
    raise ValueError(
        f"Cannot save a {type(value).__name__}. save takes jaxfold's results and models, with "
        "labels that are text, numbers, booleans or dates: convert others with astype(str)."
    )


def decode(node: Any, read_array: Callable[[str], np.ndarray]) -> Any:
    match node:
        case {"record": name, "fields": dict(fields)}:
            return _build(name, {key: decode(item, read_array) for key, item in fields.items()})
        case {"array": name}:
            return read_array(name)[()]
        case {"auto": True}:
            return Auto("auto")
        case {"bytes": digits}:
            return bytes.fromhex(digits)
        case {"date": text}:
            return datetime.date.fromisoformat(text)
        case {"datetime": text}:
            return datetime.datetime.fromisoformat(text)
        case list():
            return tuple(decode(item, read_array) for item in node)
        case dict():
            raise ValueError(f"unknown entry with keys {list(node)}")
    return node


def _fields(record: Any) -> tuple[str, ...]:
    if dataclasses.is_dataclass(record):
        return tuple(field.name for field in dataclasses.fields(record))
    return record._fields


def _build(name: str, fields: dict[str, Any]) -> Any:
    if name not in RECORDS or set(fields) != set(_fields(RECORDS[name])):
        raise ValueError(f"unknown record {name!r} with fields {list(fields)}")
    record = RECORDS[name]
    if issubclass(record, tuple):
        return record(**fields)
    # As in unflattening a pytree, the constructor is skipped: it would refuse a batched result.
    result = object.__new__(record)
    for field, value in fields.items():
        object.__setattr__(result, field, value)
    return result
