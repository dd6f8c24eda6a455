"""`objects.parquet`: a row per object, written as a stream and read by column or by window."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from types import TracebackType
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from slidemeter.errors import InputError
from slidemeter_kernels import Shapes

Columns = dict[str, NDArray[Any]]

# The class of the nuclei that a tumour score counts.
TUMOUR = "tumour"
# A model's highest `class_probability`. A class that a reviewer gave has 1.
HIGHEST_PROBABILITY = 0.9999
BOX = ("x_min", "y_min", "x_max", "y_max")
# A window or a single object costs the reading of whole groups.
GROUP_ROWS = 4096
BATCH_ROWS = 32_768
_RUN_BYTES = 12
_NUMPY_NAMES = {"string": "object", "halffloat": "float16", "float": "float32"}
_FIRST_COLUMNS = [("id", "int64"), ("x", "float64"), ("y", "float64"), ("on_edge", "bool")]
NO_OBJECTS = pa.schema([*_FIRST_COLUMNS, ("crop", "int32")])


def point_schema(*own: tuple[str, Any]) -> Any:
    """The columns of cells found as points, with an assay's own (name, Arrow type) among them."""
    return pa.schema([*_FIRST_COLUMNS, *own, ("confidence", "float64"), ("crop", "int32")])


def outline_schema(*own: tuple[str, Any]) -> Any:
    """The columns of outlined objects, with an assay's own (name, Arrow type) among them."""
    measures = [(name, "float64") for name in ("area_um2", "eccentricity", "solidity")]
    places = [(name, "int32") for name in ("crop", *BOX)]
    return pa.schema([*_FIRST_COLUMNS, *measures, *own, *places, ("shape", "binary")])


class Outlined(NamedTuple):
    """Some objects' columns, and their shapes in the same order."""

    columns: Columns
    shapes: Shapes

    def where(self, wanted: NDArray[np.bool_]) -> "Outlined":
        columns = {name: column[wanted] for name, column in self.columns.items()}
        return Outlined(columns, self.shapes.where(wanted))


class Objects(Protocol):
    """What an assay reads: the objects as they are stored, or as a reviewer left them."""

    @property
    def names(self) -> Sequence[str]:
        """The columns that are there. An earlier version's result may lack a newer one."""

    def columns(self, names: Sequence[str]) -> Columns:
        """A column of text compares with `==`. One of fixed-size lists has two dimensions."""


class ObjectWriter:
    """Writes objects as they come, and numbers them from 1. A thread of its own compresses them."""

    def __init__(self, path: Path, schema: Any) -> None:
        self._file, self.schema = path.open("wb"), schema
        self._waiting: list[Any] = []
        self._count = self._written = 0
        self._thread = ThreadPoolExecutor(1, "slidemeter-objects")
        self._writing: Future[None] | None = None

    def add_fields(self, fields: Sequence[tuple[str, Any]]) -> None:
        """Before any object: the (name, Arrow type) of columns that only some models give."""
        for name, kind in fields:
            if name not in self.schema.names:
                self.schema = self.schema.insert(
                    self.schema.get_field_index("crop"), pa.field(name, kind)
                )

    @cached_property
    def _writer(self) -> Any:
        return pq.ParquetWriter(
            self._file,
            self.schema,
            compression={"shape": "zstd", **dict.fromkeys(("id", "crop", *BOX), "snappy")},
            use_dictionary=["class"],
            write_statistics=["id", "crop", *BOX],
        )

    def add(self, columns: Columns, shapes: Shapes | None, crop: int) -> None:
        if count := len(columns["x"]):
            columns = {**columns, "crop": np.full(count, crop, np.int32)}
            names = [name for name in self.schema.names if name not in ("id", "shape")]
            arrays = [arrow_array(columns[name]) for name in names]
            self._append(arrays if shapes is None else [*arrays, _packed(shapes)])

    def add_stored(self, objects: "StoredObjects") -> None:
        self.add_fields([(field.name, field.type) for field in objects.schema])
        for batch in objects.batches(self.schema.names[1:]):
            self._append(batch.columns)

    def _append(self, arrays: list[Any]) -> None:
        ids = arrow_array(np.arange(len(arrays[0])) + self._count + 1)
        self._waiting.append(pa.RecordBatch.from_arrays([ids, *arrays], schema=self.schema))
        self._count += len(ids)
        if self._count - self._written >= GROUP_ROWS:
            self._flush()

    def _flush(self) -> None:
        self._wait()
        table = pa.Table.from_batches(self._waiting)
        self._writing = self._thread.submit(self._writer.write_table, table, 2 * GROUP_ROWS)
        self._waiting, self._written = [], self._count

    def _wait(self) -> None:
        """Raises what the last write raised, such as for a full disk."""
        if self._writing:
            self._writing.result()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        with self._file, self._writer, self._thread:
            if not error:
                if self._waiting:
                    self._flush()
                self._wait()


class StoredObjects:
    """An open `objects.parquet`. Not for several threads at once."""

    def __init__(self, path: Path) -> None:
        try:
            file = path.open("rb")
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}") from error
        try:
            self._file = pq.ParquetFile(pa.PythonFile(file, "r"), pre_buffer=False)
        except (OSError, pa.ArrowInvalid) as error:
            file.close()
            raise InputError(f"{path} is damaged: {error}") from error

    def columns(self, names: Sequence[str]) -> Columns:
        columns = self._empty(names, len(self))
        done = 0
        for batch in self.batches(names):
            for name in names:
                columns[name][done : done + len(batch)] = numpy_array(batch[name])
            done += len(batch)
        return columns

    @property
    def schema(self) -> Any:
        return self._file.schema_arrow

    @property
    def names(self) -> list[str]:
        return list(self.schema.names)

    def __len__(self) -> int:
        return int(self._file.metadata.num_rows)

    def batches(self, names: Sequence[str]) -> Iterator[Any]:
        yield from self._file.iter_batches(BATCH_ROWS, columns=names, use_threads=False)

    def outlined(self, **ranges: tuple[float, float]) -> Iterator[Outlined]:
        """In parts, the objects whose given columns all lie in their closed ranges."""
        for group in range(self._file.num_row_groups):
            if not self._may_hold(group, ranges):
                continue
            table = self._file.read_row_group(group, use_threads=False).combine_chunks()
            arrays = {name: table[name].chunk(0) for name in table.column_names}
            packed = arrays.pop("shape")
            columns = {name: numpy_array(array) for name, array in arrays.items()}
            wanted = np.ones(len(table), bool)
            for name, (low, high) in ranges.items():
                wanted &= (columns[name] >= low) & (columns[name] <= high)
            if wanted.any():
                chosen = {name: column[wanted] for name, column in columns.items()}
                yield Outlined(chosen, _unpacked(packed, wanted))

    def shapes(self, rows: NDArray[np.intp]) -> Shapes:
        """Of these rows, which ascend."""
        parts, start = [], 0
        for group in range(self._file.num_row_groups):
            wanted = np.zeros(self._file.metadata.row_group(group).num_rows, bool)
            own = rows[slice(*np.searchsorted(rows, [start, start + len(wanted)]))]
            if len(own):
                wanted[own - start] = True
                table = self._file.read_row_group(group, ["shape"], use_threads=False)
                parts.append(_unpacked(table["shape"].combine_chunks(), wanted))
            start += len(wanted)
        return Shapes.concatenate(parts)

    def in_window(self, crop: int, window: Sequence[float]) -> Outlined:
        """The objects whose box meets (left, top, right, bottom), in level-0 pixels."""
        left, top, right, bottom = window
        parts = list(
            self.outlined(
                crop=(crop, crop),
                x_min=(-np.inf, right),
                y_min=(-np.inf, bottom),
                x_max=(left, np.inf),
                y_max=(top, np.inf),
            )
        )
        columns = {
            name: np.concatenate([empty, *(part.columns[name] for part in parts)])
            for name, empty in self._empty([n for n in self.names if n != "shape"], 0).items()
        }
        return Outlined(columns, Shapes.concatenate([part.shapes for part in parts]))

    def _empty(self, names: Sequence[str], count: int) -> Columns:
        schema = self.schema
        return {name: np.empty(count, _numpy_type(schema.field(name).type)) for name in names}

    def _may_hold(self, group: int, ranges: Mapping[str, tuple[float, float]]) -> bool:
        metadata, schema = self._file.metadata.row_group(group), self._file.schema_arrow
        for name, (low, high) in ranges.items():
            statistics = metadata.column(schema.get_field_index(name)).statistics
            if statistics.max < low or statistics.min > high:
                return False
        return True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self._file.close(force=True)


def rows_of_crop(columns: Columns, crop: int) -> slice:
    """Objects are stored crop by crop."""
    return slice(*np.searchsorted(columns["crop"], [crop, crop + 1]).tolist())


# PyArrow's own conversions import pandas, which takes longer than scoring a field.
def arrow_array(values: NDArray[Any]) -> Any:
    if values.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(arrow_array(values.ravel()), values.shape[1])
    if values.dtype.kind in "SUO":
        is_encoded = values.dtype.kind == "S"
        texts = values if is_encoded else np.strings.encode(values.astype(str), "utf-8")
        offsets = np.append(0, np.cumsum(np.strings.str_len(texts))).astype(np.int32)
        padded = texts.view(np.uint8)
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(padded[padded > 0])]
        return pa.Array.from_buffers(pa.string(), len(values), buffers)
    data = np.packbits(values, bitorder="little") if values.dtype == bool else values
    buffers = [None, pa.py_buffer(np.ascontiguousarray(data))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def numpy_array(array: Any) -> NDArray[Any]:
    """Rows with the same text share one Python string."""
    start, stop = array.offset, array.offset + len(array)
    if pa.types.is_fixed_size_list(array.type):
        return numpy_array(array.values).reshape(-1, array.type.list_size)[start:stop]
    if array.type == pa.string():
        coded = array.dictionary_encode()
        return np.array(coded.dictionary.to_pylist(), object).take(numpy_array(coded.indices))
    if array.type == pa.bool_():
        bits = np.unpackbits(np.frombuffer(array.buffers()[1], np.uint8), bitorder="little")
        return bits[start:stop].view(bool)
    return np.frombuffer(array.buffers()[1], _numpy_type(array.type), stop)[start:]


def _numpy_type(arrow_type: Any) -> np.dtype[Any]:
    if pa.types.is_fixed_size_list(arrow_type):
        return np.dtype((_numpy_type(arrow_type.value_type), arrow_type.list_size))
    return np.dtype(_NUMPY_NAMES.get(str(arrow_type), str(arrow_type)))


def _packed(shapes: Shapes) -> Any:
    """Each run less the one before it, which compresses well. An object's first is whole."""
    steps = shapes.runs.astype("<i4")
    steps[1:] -= shapes.runs[:-1]
    steps[shapes.offsets[:-1]] = shapes.runs[shapes.offsets[:-1]]
    buffers = [None, pa.py_buffer((shapes.offsets * _RUN_BYTES).astype(np.int32))]
    return pa.Array.from_buffers(pa.binary(), len(shapes), [*buffers, pa.py_buffer(steps)])


def _unpacked(packed: Any, wanted: NDArray[np.bool_]) -> Shapes:
    _, offsets, data = packed.buffers()
    offsets = np.frombuffer(offsets, np.int32, len(packed) + 1).astype(np.int64) // _RUN_BYTES
    runs = np.frombuffer(data, "<i4", 3 * offsets[-1]).reshape(-1, 3)
    steps = Shapes(runs.copy(), offsets).where(wanted)
    starts = steps.offsets[:-1]
    steps.runs[starts[1:]] -= np.add.reduceat(steps.runs, starts, dtype=np.int32)[:-1]
    return Shapes(np.cumsum(steps.runs, axis=0, dtype=np.int32), steps.offsets)
