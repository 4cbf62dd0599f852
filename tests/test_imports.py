"""No module imports itself through others. An import inside a function counts."""

from graphlib import TopologicalSorter

import grimp
import pytest


@pytest.fixture(scope="module")
def imports():
    graph = grimp.build_graph("bayesreg", exclude_type_checking_imports=True, cache_dir=None)
    return {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}


def test_the_module_graph_has_no_cycle(imports):
    assert "bayesreg.report" in imports["bayesreg.api.fit"]  # This one is inside a function.
    TopologicalSorter(imports).prepare()


def test_only_front_doors_import_the_package_itself(imports):
    # Its names load lazily, so a circle through them would not show in the graph.
    users = {module.split(".")[1] for module, used in imports.items() if "bayesreg" in used}
    assert users <= {"__main__", "cli", "estimators"}
