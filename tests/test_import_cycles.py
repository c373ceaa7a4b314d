"""import-linter checks the order of the packages. This checks the modules inside them."""

from graphlib import TopologicalSorter

import grimp


def test_modules_have_no_import_cycle():
    """Imports inside functions count. Imports under `TYPE_CHECKING` do not."""
    graph = grimp.build_graph("talaria", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert set(TopologicalSorter(imports).static_order()) == graph.modules  # a cycle raises CycleError, naming it
