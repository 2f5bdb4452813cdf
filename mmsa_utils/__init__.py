"""Everything from the store on: labels, folds, fusion, statistics and plots.

The names in __init__.pyi are imported on first use, so that `mmsa --help` never waits for torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
