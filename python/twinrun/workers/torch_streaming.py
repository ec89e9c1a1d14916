"""Runs a model whose weights stay in their files. Several runs go through each piece of them while it is loaded."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar

import torch

from twinrun.workers.torch_mapped import Change, MappedWeights, Rows

# A piece is converted, perturbed and multiplied while it is in the processor's cache.
PIECE_SIZE = 1 << 20

Result = TypeVar("Result")


class Product(NamedTuple):
    inputs: torch.Tensor
    rows: Rows
    result: Future[torch.Tensor]


class Variant(NamedTuple):
    """The runs that see the weights alike. Their inputs and their results have a column for each token."""

    change: Change | None
    inputs: torch.Tensor
    results: torch.Tensor


def _grouped(products: list[Product], key: Callable[[Rows], Hashable]) -> list[list[Product]]:
    groups: dict[Hashable, list[Product]] = {}
    for each in products:
        groups.setdefault(key(each.rows), []).append(each)
    return list(groups.values())


class Stream:
    """Each of its threads works on a piece of its own, so PyTorch itself is left with one."""

    def __init__(self, threads: int, progress: Callable[[int, int], None]) -> None:
        torch.set_num_threads(1)
        self.threads = threads
        self._pool = ThreadPoolExecutor(threads)
        self._own = threading.local()
        self._progress = progress
        self._done = self._total = 0

    def begin_pass(self, model: Any) -> None:
        if not hasattr(self._own, "asked"):
            self._done = 0
            self._total = sum(each.numel() for each in model.parameters() if isinstance(each, MappedWeights))

    def multiply(self, inputs: torch.Tensor, rows: Rows) -> torch.Tensor:
        product = Product(inputs, rows, Future())
        if hasattr(self._own, "asked"):
            self._own.asked.put(product)
            return product.result.result()
        return self._results_of([product])[id(product)]

    def together(self, runs: list[Callable[[], Result]]) -> list[Result]:
        """The runs take turns, and never overlap: each goes on until it needs a product with weights, or ends."""
        asked: SimpleQueue[Product | None] = SimpleQueue()

        def take_part(run: Callable[[], Result]) -> Result:
            self._own.asked = asked
            try:
                return run()
            finally:
                asked.put(None)

        with ThreadPoolExecutor(len(runs)) as threads:
            started = [(threads.submit(take_part, run), asked.get()) for run in runs]
            # A run restores PyTorch's global settings as it ends, so the last to start goes on first.
            waiting = [product for _, product in reversed(started) if product is not None]
            while waiting:
                failure = None
                try:
                    results = self._results_of(waiting)
                except Exception as error:
                    failure = error
                products, waiting = waiting, []
                for each in products:
                    each.result.set_exception(failure) if failure else each.result.set_result(results[id(each)])
                    waiting += filter(None, [asked.get()])
        return [future.result() for future, _ in started]

    def _results_of(self, products: list[Product]) -> dict[int, torch.Tensor]:
        results = {}
        for of_weights in _grouped(products, lambda rows: rows.names.numpy().tobytes()):
            rows = of_weights[0].rows
            groups = _grouped(of_weights, lambda rows: rows.change and rows.change.key)
            variants = []
            for group in groups:
                inputs = torch.cat([each.inputs.detach().T for each in group], 1).contiguous()
                variants.append(Variant(group[0].rows.change, inputs, torch.empty(len(rows.names), inputs.shape[1])))
            self._apply(rows, variants)
            for group, variant in zip(groups, variants):
                parts = torch.split(variant.results, [len(each.inputs) for each in group], 1)
                results.update({id(each): part.T.contiguous() for each, part in zip(group, parts)})
        return results

    def _apply(self, rows: Rows, variants: list[Variant]) -> None:
        names = rows.names.numpy().ravel()
        count = max(PIECE_SIZE // rows.columns, 1)

        def apply_piece(first: int) -> None:
            own = names[first : first + count]
            size = 2 * len(own) * rows.columns
            if len(getattr(self._own, "buffer", ())) < size:
                self._own.buffer = torch.empty(size)
            piece, spare = self._own.buffer[:size].view(2, len(own), rows.columns)
            rows.read(own, piece)
            for change, inputs, results in variants:
                seen = torch.from_numpy(change.apply(piece.numpy(), int(own[0]), spare.numpy())) if change else piece
                torch.mm(seen, inputs, out=results[first : first + count])

        list(self._pool.map(apply_piece, range(0, len(names), count)))
        self._done += len(names) * rows.columns
        self._progress(min(self._done, self._total), self._total)
