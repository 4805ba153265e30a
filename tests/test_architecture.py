"""Imports run one way, and optional libraries stay optional."""

import ast
import graphlib
import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

import jaxfold

PACKAGE = Path(jaxfold.__file__).parent
ALLOWED = {
    "_algebra": set(),
    "_boundary": set(),
    "_manifold": {"_algebra"},
    "_folding": {"_algebra", "_boundary", "_manifold"},
    "_responses": {"_algebra", "_boundary"},
    "_resampling": {"_algebra", "_boundary"},
    "_inference": {"_algebra", "_boundary", "_manifold", "_folding", "_resampling"},
    "_storage": {"_boundary", "_folding", "_responses", "_resampling", "_inference"},
}


def imports():
    graph = {}
    for path in PACKAGE.rglob("*.py"):
        parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
        graph[".".join(parts)] = {
            importlib.util.resolve_name(
                "." * node.level + (node.module or name.name), ".".join(parts[:-1])
            )
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
            if isinstance(node, ast.ImportFrom) and node.level
            for name in node.names
        }
    return graph


def test_imports_run_one_way():
    graph = imports()
    graphlib.TopologicalSorter(graph).prepare()  # Raises on a cycle
    for module, imported in graph.items():
        if (folder := module.split(".")[1]) in ALLOWED:
            folders = {name.split(".")[1] for name in imported} & set(ALLOWED)
            assert folders - {folder} <= ALLOWED[folder], module


WITHOUT_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys(["pandas", "matplotlib", "sklearn", "xarray"]))
import jax
before = dict(jax.config.values)
import jaxfold as jf
assert jax.config.values == before
for name in "from_long", "plot", "sklearn":
    try:
        getattr(jf, name)
    except ModuleNotFoundError as error:
        print(error)
"""


def test_a_missing_extra_is_named():
    output = subprocess.check_output(
        [sys.executable, "-c", WITHOUT_EXTRAS], text=True, cwd=PACKAGE.parent
    )
    for extra in "pandas", "plot", "sklearn":
        assert f'pip install ".[{extra}]"' in output


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="flad"):
        _ = jaxfold.flad
