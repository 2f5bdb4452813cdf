from graphlib import TopologicalSorter

import grimp


def test_import_graph_has_no_cycle():
    """grimp also sees imports inside functions and under TYPE_CHECKING."""
    graph = grimp.build_graph("featurestore", "mmsa_utils", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports) > 200
