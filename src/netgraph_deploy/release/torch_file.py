"""Loads a `torch.save` file without running code from it, and rejects a corrupt one."""

import pickle
import re
import shutil
import tempfile
import warnings
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

import numpy as np

from netgraph_deploy.errors import InputError, create_missing_extra_error
from netgraph_deploy.files.compression import open_decompressed

_ZIP_MAGIC = b"PK"
_MAX_PICKLE_PROTOCOL = 2


def _list_numpy_globals() -> list[Any]:
    """What numeric arrays and scalars need, under NumPy 1's and 2's names. Object arrays stay rejected."""
    constructors = [np.float64(0).__reduce__()[0], np.zeros(0).__reduce__()[0]]
    modules = ("numpy.core.multiarray", "numpy._core.multiarray")
    aliases = [(function, f"{module}.{function.__name__}") for function in constructors for module in modules]  # type: ignore[union-attr]
    return [*aliases, np.ndarray, np.dtype, *{type(np.dtype(code)) for code in "?bhilqBHILQefdSU"}]


def _verify_archive(stream: IO[bytes], path: Path) -> None:
    """torch.load does not verify the archive's CRCs, so corrupt weights would load."""
    if stream.read(len(_ZIP_MAGIC)) != _ZIP_MAGIC:  # torch's legacy format has no checksums
        return
    try:
        with zipfile.ZipFile(stream) as archive:
            has_checksums = any(entry.CRC for entry in archive.infolist())  # torch can save without them
            corrupt_name = archive.testzip() if has_checksums else None
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is incomplete or corrupt ({error!s:.120}); copy it again") from None
    if corrupt_name:
        raise InputError(f"{path} is corrupt: the CRC of {corrupt_name} does not match; copy it again")


def _read_pickle_protocol(stream: IO[bytes]) -> int:
    """0 if the pickle has no header."""
    stream.seek(0)
    if (header := stream.read(2)) == _ZIP_MAGIC:
        with zipfile.ZipFile(stream) as archive:
            for name in [name for name in archive.namelist() if name.endswith("/data.pkl")][:1]:
                with archive.open(name) as entry:
                    header = entry.read(2)
    return header[-1] if header[:-1] == pickle.PROTO else 0


def load_torch_file(path: Path) -> Any:
    """The content of a plain or gzipped file, which may contain only tensors, NumPy numbers and plain values."""
    try:
        import torch
    except ImportError as error:
        raise create_missing_extra_error("Reading a checkpoint", "torch", "torch") from error
    # torch.load seeks, and a checkpoint with its optimizer state is too large to hold in memory twice.
    with open_decompressed(path) as stream, tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy)
        copy.seek(0)
        _verify_archive(copy, path)
        protocol = _read_pickle_protocol(copy)
        copy.seek(0)
        allowed = [*_list_numpy_globals(), torch.torch_version.TorchVersion]
        already_allowed = torch.serialization.get_safe_globals()  # leaving the context would remove these too
        try:
            with (
                torch.serialization.safe_globals([item for item in allowed if item not in already_allowed]),
                warnings.catch_warnings(action="ignore"),  # about the pickle protocol
            ):
                return torch.load(copy, map_location="cpu", weights_only=True, mmap=False)
        except pickle.UnpicklingError as error:
            if protocol > _MAX_PICKLE_PROTOCOL:
                raise InputError(
                    f"{path} was saved with pickle protocol {protocol}, which PyTorch's safe loader cannot read; "
                    "save it again without torch.save's pickle_protocol argument"
                ) from None
            match = re.search(r"GLOBAL (\S+)", str(error))
            cause = f"it contains a {match[1]}" if match else "it is corrupt or contains other objects"
            raise InputError(f"{path}: only tensors and plain values are loaded, and {cause}") from None
        except Exception as error:  # torch has no error type of its own for a corrupt file
            raise InputError(f"{path} is incomplete or not a torch checkpoint ({error!s:.120})") from None
