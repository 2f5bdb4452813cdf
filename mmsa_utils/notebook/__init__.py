"""The workspace and data checks that the notebooks share."""

import lazy_loader

# mmsa_utils exports this module, and reads it as an attribute of this package.
__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submodules=["data_checks"])
