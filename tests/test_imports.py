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


def test_no_two_sub_packages_import_each_other(imports):
    def package(module):
        is_package = any(other.startswith(f"{module}.") for other in imports)
        return module if is_package else module.rpartition(".")[0]

    home = {module: package(module) for module in imports}
    pairs = {(home[module], home[other]) for module, used in imports.items() for other in used}
    pairs = {(a, b) for a, b in pairs if a != b and "bayesreg" not in (a, b)}
    assert ("bayesreg.inference", "bayesreg.inference.modes") in pairs
    assert not [(a, b) for a, b in pairs if (b, a) in pairs]
