"""Imports point the way that the tables in docs/architecture.md say, and no other."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = {
    "strictcall": ROOT / "engine" / "strictcall",
    "strictcall_grammars": ROOT / "grammars" / "strictcall_grammars",
}
ALL_PACKAGES = [file.parent for file in ROOT.glob("*/strictcall*/__init__.py")]
SHARED = {"conversation", "events", "errors", "config", "options", "collector", "version"}


def stated(package):
    """Each part, with the parts in its row's last column."""
    page = (ROOT / "docs" / "architecture.md").read_text()
    table = page.partition(f"| In `{package}` |")[2].partition("\n\n")[0]
    rows = [line.strip("|").split("|") for line in table.splitlines()[2:]]
    names = re.compile(r"`(\w+)/?`").findall
    return {part: set(names(row[-1])) for row in rows for part in names(row[0])}


def imported(file):
    """Also inside functions, and for type checking alone."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{file} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def files_by_part(package):
    for file in PACKAGES[package].rglob("*.py"):
        yield file.relative_to(PACKAGES[package]).parts[0].removesuffix(".py"), file


@pytest.mark.parametrize("package", PACKAGES)
def test_each_part_imports_only_what_the_page_allows(package):
    allowed, found = stated(package), {}
    for part, file in files_by_part(package):
        if not part.startswith("__"):
            inner = (name.split(".") for name in imported(file))
            found.setdefault(part, set()).update(n[1] for n in inner if n[0] == package)
    assert found.keys() == allowed.keys()
    for part, others in found.items():
        free = SHARED if package == "strictcall" and part not in SHARED else set()
        assert others - {part} - free <= allowed[part], part
    TopologicalSorter({part: others - {part} for part, others in allowed.items()}).prepare()


@pytest.mark.parametrize(
    ("package", "above"),
    [
        ("strictcall", {"strictcall_bench"}),
        ("strictcall_grammars", {"strictcall", "strictcall_bench"}),
    ],
)
def test_no_package_imports_one_above_it(package, above):
    for _, file in files_by_part(package):
        assert above.isdisjoint(name.partition(".")[0] for name in imported(file)), file


def test_only_the_vllm_backend_uses_vllms_internals():
    users = {
        file.relative_to(PACKAGES["strictcall"]).parts[:2]
        for _, file in files_by_part("strictcall")
        for name in imported(file)
        if name.startswith("vllm.") and not name.startswith("vllm.version")
    }
    assert users == {("backends", "vllm")}


def test_the_engine_uses_the_grammars_only_through_their_interface():
    """mypy then refuses any name that these modules do not export."""
    page = (ROOT / "docs" / "architecture.md").read_text()
    stated = re.findall(r"`([\w.]+)`", re.search(r"The engine may import only (.*?)\.\s", page)[1])
    names = {name for _, file in files_by_part("strictcall") for name in imported(file)}
    used = {name.rpartition(".")[0] for name in names if name.startswith("strictcall_grammars")}
    assert {module.removeprefix("strictcall_grammars.") for module in used} == set(stated)
    assert len(used) <= 10


@pytest.mark.parametrize("package", ALL_PACKAGES, ids=lambda package: package.name)
def test_no_modules_import_each_other(package):
    def module_of(file):
        return ".".join(file.relative_to(package.parent).with_suffix("").parts)

    files = {module_of(file).removesuffix(".__init__"): file for file in package.rglob("*.py")}
    graph = {
        module: {name if name in files else name.rpartition(".")[0] for name in imported(file)}
        for module, file in files.items()
    }
    TopologicalSorter(graph).prepare()
