"""Names for the arrays that the core passes around."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor

Floats: TypeAlias = NDArray[np.float32]
Ids: TypeAlias = NDArray[np.signedinteger[Any]]
History: TypeAlias = "Sequence[int] | NDArray[Any] | Tensor"
Histories: TypeAlias = "Sequence[History | None] | NDArray[Any] | Tensor"
