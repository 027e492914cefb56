"""Rules for the source as a whole: docstrings, class names, import circles, lazy names and numba's private API."""

import ast
import functools
import graphlib
import importlib
import re
from collections import defaultdict

import pytest

from tests.conftest import ROOT

pytestmark = pytest.mark.quick

DOCUMENTED_NUMBA = {"numba", "numba.extending", "numba.core.types", "numba.core.errors", "numba.core.cgutils"}


@functools.cache
def modules():
    """The syntax tree of every module of the product, by its name."""
    found = {}
    for package in (ROOT / "rtsim", ROOT / "drivers" / "rtsim_drivers"):
        for path in package.rglob("*.py"):
            name = ".".join(path.relative_to(package.parent).with_suffix("").parts)
            found[name.removesuffix(".__init__")] = ast.parse(path.read_bytes())
    return found


def public_classes():
    for module, tree in modules().items():
        for node in tree.body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                yield module, node


def imports(tree):
    """Each import, wherever it stands, as a module and the full name of what is taken from it."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            yield from ((node.module, f"{node.module}.{alias.name}") for alias in node.names)


def test_every_module_and_public_class_has_a_docstring():
    missing = [name for name, tree in modules().items() if not ast.get_docstring(tree)]
    missing += [f"{module}.{node.name}" for module, node in public_classes() if not ast.get_docstring(node)]
    assert missing == []


def test_no_two_public_classes_of_rtsim_share_a_name():
    homes = defaultdict(list)
    for module, node in public_classes():
        if module.startswith("rtsim."):
            homes[node.name].append(module)
    assert {name: found for name, found in homes.items() if len(found) > 1} == {}


def test_no_imports_form_a_circle_even_for_typing():
    graph = {
        name: {taken if taken in modules() else module for module, taken in imports(tree)}
        for name, tree in modules().items()
    }
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        pytest.fail("each of these is imported by the next: " + ", ".join(error.args[1]))


def test_a_lazy_package_serves_the_names_that_mypy_sees():
    lazy = [name for name, tree in modules().items() if "rtsim.support.lazy" in dict(imports(tree))]
    assert "rtsim" in lazy
    for name in lazy:
        package = importlib.import_module(name)
        typed = {taken.rpartition(".")[2]: module for module, taken in imports(modules()[name])}
        for public in package.__all__:
            assert getattr(package, public) is getattr(importlib.import_module(typed[public]), public)
        assert not hasattr(package, "absent")


def test_only_two_modules_import_numbas_private_api():
    users = {
        name
        for name, tree in modules().items()
        for module, taken in imports(tree)
        if module.partition(".")[0] == "numba" and not {module, taken} & DOCUMENTED_NUMBA
    }
    assert users == {"rtsim.native.numba_internals", "rtsim.native.numba_pipeline"}


def test_each_message_under_troubleshooting_is_one_that_rtsim_gives():
    nodes = (node for tree in modules().values() for node in ast.walk(tree))
    texts = "\n".join(node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))
    texts += "\n".join(script.read_text() for script in (ROOT / "rtsim").rglob("*.js"))
    rows = [line.split("|")[1] for line in (ROOT / "docs/troubleshooting.md").read_text().splitlines() if "| `" in line]
    messages = [message for row in rows for message in re.findall("`(.*?)`", row)]
    assert len(messages) > 30 and [message for message in messages if message not in texts] == []
