"""Reinforcement learning with convergence proofs, in pure JAX.

The public names are listed in `__init__.pyi`. They load on first use, so that `import pdrl` is
instant and leaves JAX free to be configured.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
