"""Parameter types of kernels. An entry's annotations are the signature that it is compiled for."""

from typing import Annotated, Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Record: TypeAlias = Any  # one element of a structured array, passed by reference

Bytes: TypeAlias = Annotated[Array, np.dtype(np.uint8)]
Int8s: TypeAlias = Annotated[Array, np.dtype(np.int8)]
Int32s: TypeAlias = Annotated[Array, np.dtype(np.int32)]
Int64s: TypeAlias = Annotated[Array, np.dtype(np.int64)]
Floats: TypeAlias = Annotated[Array, np.dtype(np.float32)]
