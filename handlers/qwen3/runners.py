"""The two ways to run a step: op by op on any device, or as a CUDA graph."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from .config import CONTEXT
from .model import Model
from .ops import Ops
from .orders import Order, Stage
from .policy import Shapes, fitting

_SPANS = (128, 384, 1024, CONTEXT)


def _span(stage: Stage, orders: Sequence[Order], width: int) -> int:
    """How much of its cache a step reads. Only the Talker's is long enough for that to matter."""
    return max(order.start for order in orders) + width if stage is Stage.TALKER else CONTEXT


class Arriving:
    """A step's output on its way to the host."""

    def __init__(self, output: Tensor) -> None:
        self._host = output.to("cpu", non_blocking=True)
        self._copied = torch.cuda.current_stream().record_event() if output.is_cuda else None

    def ready(self) -> bool:
        return self._copied is None or self._copied.query()

    def wait(self) -> NDArray[Any]:
        if self._copied:
            self._copied.synchronize()
        return self._host.numpy().copy()  # the pinned buffer goes back for the next step


class PlainRunner:
    def __init__(
        self,
        model: Model,
        shapes: Shapes,
        ops: Ops | None = None,
        cores: AbstractContextManager[object] | None = None,
    ) -> None:
        """`cores` is held for each step, where other models compute on the same ones."""
        self.shapes, self.model, self.ops = shapes, model, ops or Ops()
        self._cores = cores or nullcontext()

    @torch.no_grad()
    def launch(self, stage: Stage, orders: Sequence[Order]) -> Arriving:
        width = max(order.width for order in orders)
        table = self.model.table(stage, orders, len(orders), width).to(self.model.device)
        with self._cores:
            return Arriving(self.model.step(stage, self.ops, table, width, _span(stage, orders, width)))


def batch_sizes(largest: int) -> list[int]:
    return sorted({min(2**power, largest) for power in range(largest.bit_length() + 1)})


def every_shape(shapes: Shapes) -> Iterator[tuple[Stage, int, int]]:
    for stage, widths in shapes.items():
        for width, largest in widths.items():
            for batch in batch_sizes(largest):
                yield stage, width, batch


def padded_shape(shapes: Shapes, stage: Stage, orders: Sequence[Order]) -> tuple[int, int, int]:
    """The width, batch and span of the smallest graph that holds these orders."""
    width = fitting(shapes[stage], max(order.width for order in orders))
    batch = fitting(batch_sizes(shapes[stage][width]), len(orders))
    return width, batch, fitting(_SPANS, _span(stage, orders, width))


class GraphRunner:
    def __init__(self, model: Model, shapes: Shapes, ops: Ops) -> None:
        self.shapes, self.model, self.ops = shapes, model, ops
        self._stream = torch.cuda.Stream(priority=-1)  # ahead of the LLM, which has no deadline
        self._graphs: dict[tuple[Stage, int, int, int], tuple[torch.cuda.CUDAGraph, Tensor, Tensor]] = {}
        pool = torch.cuda.graph_pool_handle()
        torch.cuda.synchronize()
        with torch.no_grad(), torch.cuda.stream(self._stream), torch._dynamo.config.patch(recompile_limit=64):
            # Largest first: the smaller graphs then fit in the memory that the pool already has.
            for stage, width, batch in reversed(list(every_shape(shapes))):
                table = model.table(stage, [], batch, width).cuda()
                for span in reversed(_SPANS) if stage is Stage.TALKER else [CONTEXT]:
                    model.step(stage, ops, table, width, span)  # compiles
                    graph = torch.cuda.CUDAGraph()
                    with torch.cuda.graph(graph, pool, self._stream, capture_error_mode="thread_local"):
                        output = model.step(stage, ops, table, width, span)
                    self._graphs[stage, width, batch, span] = graph, table, output

    def launch(self, stage: Stage, orders: Sequence[Order]) -> Arriving:
        width, batch, span = padded_shape(self.shapes, stage, orders)
        graph, table, output = self._graphs[stage, width, batch, span]
        with torch.cuda.stream(self._stream):
            table.copy_(self.model.table(stage, orders, batch, width), non_blocking=True)
            graph.replay()
            return Arriving(output[: len(orders)])
