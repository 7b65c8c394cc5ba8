"""Upstream's linalg op classes alone. Internal.

The bindings import a dialect's module when they first meet one of its ops, and look here first. Their own
module also builds every named op in a DSL that we do not use, which takes a tenth of a second.
"""

import mlir.dialects._linalg_ops_gen  # noqa: F401
