"""A program that brings its last arguments along: a model, with its weights in a safetensors file."""

import json
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mlsysc.errors import LaunchError
from mlsysc.runtime import storage, validation
from mlsysc.runtime.arguments import library_of, type_text
from mlsysc.runtime.arrays.libraries import NUMPY
from mlsysc.runtime.arrays.view import HOST, Library, Unusable
from mlsysc.runtime.cuda.memory import transfer
from mlsysc.runtime.program import Program

SUFFIX = ".safetensors"
LENGTH_BYTES = 8
"""A safetensors file starts with the length of its header."""
_MARK = {"format": "mlsysc"}


def header_of(content: bytes) -> bytes:
    """The part of a safetensors file that says where each tensor is, with its length."""
    return content[: LENGTH_BYTES + int.from_bytes(content[:LENGTH_BYTES], "little")]


class Model(Program):
    """Call it with the model's own inputs. Its weights are copied to each GPU at the first call there."""

    def __init__(self, manifest: Mapping[str, Any], cubin: bytes | None, weights: Mapping[str, Any]) -> None:
        super().__init__(manifest, cubin)
        self.weights = dict(weights)
        """NumPy arrays by name, in the order of the arguments."""
        self.inputs = self.spec.arguments[: len(self.spec.arguments) - len(weights)]
        self._placed: dict[tuple[type, int], list[Any]] = {}

    @staticmethod
    def beside(path: Path, manifest: Mapping[str, Any], cubin: bytes) -> "Model":
        """With the weights that are saved beside its manifest."""
        import safetensors

        names = [each.text() for each in validation.Node(manifest).get("weights").get("names").items()]
        file, arguments = path.with_suffix(SUFFIX), validation.parse(manifest).arguments
        if len(set(names)) != len(names) or len(names) > len(arguments):
            raise validation.damaged("it names a weight twice, or more weights than it has arguments")
        try:
            stored = dict(safetensors.deserialize(file.read_bytes()))
        except (OSError, safetensors.SafetensorError) as error:
            raise LaunchError(
                f"cannot read its weights from {file}: {getattr(error, 'strerror', error)}"
            ) from None
        weights = {}
        for name, value in zip(names, arguments[len(arguments) - len(names) :], strict=True):
            found = stored.get(name)
            if not found or (found["dtype"], tuple(found["shape"])) != (
                _type_name(value.dtype.name),
                value.shape,
            ):
                raise LaunchError(f"{file} has no weight {name!r} of the type {type_text(value)}")
            weights[name] = np.frombuffer(bytearray(found["data"]), value.dtype.numpy).reshape(found["shape"])
        return Model(manifest, cubin, weights)

    @property
    def linalg(self) -> str:
        """The function that was compiled. It takes the inputs and then the weights."""
        return str(self.manifest["source"])

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.manifest, self.cubin, self.weights)

    def __call__(self, *args: Any, out: Any = None, device: str | None = "auto", **settings: Any) -> Any:
        """As for any program. A call that gives every argument uses none of the model's weights."""
        if len(args) == len(self.spec.arguments):
            return super().__call__(*args, out=out, device=device, **settings)
        if len(args) != len(self.inputs):
            wanted = ", ".join(map(type_text, self.inputs))
            raise LaunchError(f"{self.name} takes {len(self.inputs)} inputs ({wanted}), not {len(args)}")
        try:
            home = library_of(args[0]) if args else NUMPY
        except Unusable as error:
            raise LaunchError(f"the first input {error}") from None
        memory = home if home.device != HOST else self._device(device, HOST, 0).memory(home)
        if memory.device == home.device:
            return super().__call__(*args, *self._weights_in(home), out=out, device=device, **settings)
        # The arrays of a call are all in one place, so the inputs go to the weights.
        staged = [_copied(array, memory) for array in args]
        results = super().__call__(*staged, *self._weights_in(memory), device=device, **settings)
        for value, array, copy in zip(self.inputs, args, staged, strict=True):
            if value.written:
                _copied(copy, home, array)
        if not isinstance(results, tuple):
            return None if results is None else _copied(results, home, out)
        return tuple(
            _copied(each, home, to) for each, to in zip(results, out or [None] * len(results), strict=True)
        )

    def _weights_in(self, library: Library) -> Sequence[Any]:
        if library.device == HOST:
            return list(self.weights.values())
        key = type(library), library.device
        if key not in self._placed:
            self._placed[key] = [_copied(array, library) for array in self.weights.values()]
        return self._placed[key]

    @cached_property
    def header(self) -> bytes:
        """Internal: how the file of these weights starts."""
        return header_of(self._serialised())

    def offsets(self) -> list[int]:
        """Internal: where each weight starts in that file."""
        places = json.loads(self.header[LENGTH_BYTES:])
        return [len(self.header) + places[name]["data_offsets"][0] for name in self.weights]

    def _serialised(self) -> bytes:
        import safetensors.numpy

        return bytes(safetensors.numpy.save(self.weights, _MARK))

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the cubin to `path`, with the manifest and the weights beside it. Gives the manifest's."""
        if self.cubin is None or not Path(path).name or Path(path).suffix == SUFFIX:
            raise LaunchError(f"{path}: error: saving needs ptxas, and the cubin's name, such as model.cubin")
        file = Path(path).with_suffix(SUFFIX)
        if file.is_file() and not _is_ours(file):
            raise LaunchError(
                f"{file}: error: this file exists and is not from mlsysc, so it was left as it is.\n"
                "note: move it, or choose another output name"
            )
        return storage.save(Path(path), self.manifest, self.cubin, {file: self._serialised()})


def _type_name(name: str) -> str:
    """That of safetensors, for one of a manifest."""
    return {"i1": "BOOL", "f8E4M3FN": "F8_E4M3", "f8E5M2": "F8_E5M2"}.get(name, name.upper())


def _is_ours(file: Path) -> bool:
    import safetensors

    try:
        with safetensors.safe_open(file, "numpy") as opened:
            return bool(opened.metadata() == _MARK)
    except (OSError, safetensors.SafetensorError):
        return False


def _copied(array: Any, library: Library, target: Any = None) -> Any:
    source = library_of(array).view(array)
    target = library.empty(source.shape, source.dtype) if target is None else target
    view = library.view(target)
    if (view.shape, view.dtype) != (source.shape, source.dtype):
        raise LaunchError(f"out should have the shape {source.shape} and elements of type {source.dtype}")
    transfer(view, source)
    return target
