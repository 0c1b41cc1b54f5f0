"""Type aliases for NumPy arrays of any shape."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.floating[Any]]
type Integers = NDArray[np.signedinteger[Any]]
type Flags = NDArray[np.bool_]
