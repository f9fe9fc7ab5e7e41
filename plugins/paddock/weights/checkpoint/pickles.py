"""The names and shapes in a PyTorch `.bin` file, from its table of contents alone."""

import io
import pickle
import zipfile
from collections import OrderedDict
from typing import IO, Any

from paddock.errors import InputError, PaddockError
from paddock.store.reader import MIB, File, Reader, refuse_lfs_pointer
from paddock.weights.checkpoint.header import Tensor
from paddock.weights.source.range_file import RangeFile

_LARGEST_TABLE = 16 * MIB
_STORAGES = {"BFloat16": "BF16", "Half": "F16", "Float": "F32", "Double": "F64", "Long": "I64"}
_STORAGES |= {"Int": "I32", "Short": "I16", "Char": "I8", "Byte": "U8", "Bool": "BOOL"}


class _Inert(dict[object, object]):
    def __init__(self, *arguments: object) -> None:
        pass


class _Table(pickle.Unpickler):
    """Nothing that the file names is imported or run: it gets stand-ins."""

    def find_class(self, module: str, name: str) -> Any:
        if name == "OrderedDict":
            return OrderedDict
        if name.endswith("Storage"):
            return _STORAGES.get(name.removesuffix("Storage"), "F8_E4M3")
        if name.startswith("_rebuild_tensor"):
            return lambda dtype, offset, shape, *rest: Tensor("", dtype, tuple(map(int, shape)))
        if name.startswith("_rebuild_parameter"):
            return lambda tensor, *rest: tensor
        return type(name, (_Inert,), {})

    def persistent_load(self, storage: Any) -> Any:
        return storage[1]


def read_pickled(reader: Reader, file: File) -> list[Tensor]:
    where, start = reader.describe(file.name), reader.read_range(file, 0, 64)
    refuse_lfs_pointer(start, where)
    try:
        if start.startswith(b"\x80"):
            # Before torch 1.6 it was no archive: three small pickles came before the table.
            stream: IO[bytes] = io.BytesIO(reader.read_range(file, 0, _LARGEST_TABLE))
            table = [_Table(stream).load() for _ in range(4)][-1]
        else:
            with zipfile.ZipFile(RangeFile(reader, file, 1 << 16)) as archive:
                entry = next(name for name in archive.namelist() if name.endswith("data.pkl"))
                with archive.open(entry) as stream:
                    table = _Table(io.BytesIO(stream.read(_LARGEST_TABLE))).load()
        return [t._replace(name=str(name)) for name, t in table.items() if isinstance(t, Tensor)]
    except PaddockError:
        raise
    except Exception:  # A pickle can fail in any way.
        raise InputError(
            f"{where} is truncated or not a PyTorch checkpoint.", "Save or download it again."
        ) from None
