import re
from graphlib import TopologicalSorter

from talaria.server.static_files import STATIC_DIRECTORY

IMPORT_PATTERN = re.compile(r'\b(?:from |import |import\()"(\.[^"]*)"')


def test_javascript_modules_have_no_import_cycle():
    dependencies = {}
    for module in STATIC_DIRECTORY.resolve().rglob("*.js"):
        specifiers = IMPORT_PATTERN.findall(module.read_text("utf-8"))
        dependencies[module] = {(module.parent / specifier).resolve() for specifier in specifiers}
    assert any(dependencies.values())

    sorted_modules = TopologicalSorter(dependencies).static_order()  # a CycleError lists the modules in the cycle
    assert set(sorted_modules) == set(dependencies), "an imported module does not exist"
