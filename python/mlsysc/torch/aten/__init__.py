"""The table of ATen ops: for each, a short function that writes it in linalg. Internal.

`function.py` and `arrays.py` are what the entries are written with. The other modules are the families.
"""

from mlsysc.torch.aten import (  # noqa: F401 (They fill the table.)
    activations,
    convolutions,
    creation,
    elementwise,
    gathers,
    pooling,
    products,
    reductions,
    scatters,
    sorting,
    views,
)
from mlsysc.torch.aten.table import TABLE, Declined, Kind

__all__ = ["TABLE", "Declined", "Kind"]
