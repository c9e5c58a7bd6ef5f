"""A model's outputs for new rows: as an array, or as a file with a row for each of the input's."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from hpcml.data.output import check_apart, shared_folder, write_in_rank_order
from hpcml.data.tabular.encoding import UNKNOWN_CATEGORIES, Encoding
from hpcml.data.tabular.inputs import TableInput
from hpcml.data.tabular.records import Records, tell
from hpcml.errors import log
from hpcml.kernels.strings import Strings
from hpcml.parallel import resources
from hpcml.parallel.budget import Budget, need_for
from hpcml.parallel.world import World

_SPOOL_MEMORY = 2**26
_OUTPUT_BYTES = 48  # of one output of a row, as it is computed or as it is written


class Predictor(NamedTuple):
    """`outputs` gives [rows, names]: the classes' probabilities, if the encoding has classes."""

    encoding: Encoding
    names: Sequence[str]
    outputs: Callable[[Records], np.ndarray]
    model_bytes: int
    row_bytes: int = 0  # that `outputs` takes for a row, beside its result

    def array(
        self, given: TableInput, threads: int | None = None, memory: Any = None
    ) -> np.ndarray:
        """Local."""
        world = World()
        threads = resources.usable_threads(threads, world)
        parts, unknown = [np.empty((0, len(self.names)))], 0
        for records, outputs in self._batches(given, None, Budget(memory, world), world, threads):
            parts.append(outputs)
            unknown += records.remarks[UNKNOWN_CATEGORIES]
        if unknown:  # perhaps only because they are spelled otherwise here
            log.warning(UNKNOWN_CATEGORIES.format(f"{unknown:,}"))
        return np.concatenate(parts)

    def write(
        self, given: TableInput, id_column: str | None, path: Path | None, memory: Any, world: World
    ) -> None:
        """Collective. CSV, or the outputs alone if the name ends in .npy."""
        if path is not None:
            world.on_root(lambda: check_apart(path, given.files))
        threads, remarks, sizes = resources.usable_threads(None, world), Counter[str](), []
        budget = Budget(memory, world)
        predicted = self._batches(given, id_column, budget, world, threads)
        with (
            shared_folder(world, path) as folder,
            tempfile.SpooledTemporaryFile(
                min(_SPOOL_MEMORY, budget.working // 4 + 1), dir=str(folder)
            ) as spool,
        ):
            with world.together():  # a row's number is not known until all ranks have read
                for records, outputs in predicted:
                    budget.trim()
                    remarks += records.remarks
                    sizes.append(len(outputs))
                    for array in (outputs, *(records.ids or Strings.of([]))):
                        np.save(spool, array, allow_pickle=False)
            tell(remarks, world)
            budget.trim()
            rows = world.allgather(sum(sizes))
            spool.seek(0)
            batches = ([np.load(spool) for _ in range(3)] for _ in sizes)
            is_npy = path is not None and path.suffix.lower() == ".npy"
            write: Any = self._write_npy if is_npy else partial(self._write_csv, threads)
            write_in_rank_order(path, world, lambda file: write(file, batches, rows, world))

    def _batches(
        self, given: TableInput, id_column: str | None, budget: Budget, world: World, threads: int
    ) -> Iterator[tuple[Records, np.ndarray]]:
        """Making the iterator is collective, and refuses a budget that is too small."""
        layout = replace(self.encoding.layout, label=None, weight=None, id=id_column)
        row_bytes = self.row_bytes + _OUTPUT_BYTES * len(self.names)
        reading = given.own_pieces(budget, world, threads, row_bytes)
        held = self.encoding.nbytes + self.model_bytes
        budget.require(need_for(held, reading.working_bytes()), "this model")

        def batches() -> Iterator[tuple[Records, np.ndarray]]:
            with resources.blas_threads(1):
                yield from given.read(
                    reading.pieces, layout, lambda r: (r, self.outputs(r)), world, threads
                )

        return batches()

    def _write_npy(self, file: IO[bytes], batches: Any, rows: list[int], world: World) -> None:
        if world.is_root:
            header = {"descr": "<f8", "fortran_order": False, "shape": (sum(rows), len(self.names))}
            np.lib.format.write_array_header_1_0(file, header)
        for outputs, *_ in batches:
            file.write(outputs.astype("<f8").tobytes())

    def _write_csv(
        self, threads: int, file: IO[bytes], batches: Any, rows: list[int], world: World
    ) -> None:
        from hpcml.data import results

        def columns(first: int) -> Iterator[list[Any]]:
            for outputs, *spooled in batches:
                ids = results.named_or_numbered(Strings(*spooled), first, len(outputs))
                first += len(outputs)
                if classes:
                    likeliest = Strings.of(map(str, classes)).take(outputs.argmax(axis=1))
                    yield [ids, likeliest, *outputs.T.astype(np.float32)]
                else:
                    yield [ids, *outputs.T]

        classes = self.encoding.classes
        if world.is_root:
            results.write_header(file, ["id", *["prediction"] * bool(classes), *self.names])
        results.write_batches(file, columns(sum(rows[: world.rank]) + 1), threads)


def output_names(encoding: Encoding) -> list[str]:
    """Of a model that predicts the label."""
    return [f"p({label})" for label in encoding.classes] if encoding.classes else ["prediction"]
