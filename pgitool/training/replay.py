"""CUDA graphs. A light network's step is hundreds of kernels, which run faster than Python launches them."""

from collections.abc import Callable

import torch
from torch import Tensor

PLAIN_CALLS = 10  # first: optimisers make their state, and the trainer changes the batch norms' momentum
MOST_GRAPHS = 4  # each keeps its own activations


class Replayed:
    """Calls `function` with its arguments on `device`. Shapes that recur are recorded once, then replayed."""

    def __init__(self, function: Callable[..., Tensor], device: torch.device) -> None:
        self.function, self.device, self.calls = function, device, 0
        self.stream = torch.cuda.Stream(device)  # the default stream cannot be recorded
        self.seen: set[tuple[torch.Size, ...]] = set()
        self.graphs: dict[tuple[torch.Size, ...], tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor]] = {}

    def __call__(self, *arguments: Tensor) -> Tensor:
        shapes = tuple(argument.shape for argument in arguments)
        self.calls += 1
        with torch.cuda.device(self.device):
            if shapes not in self.graphs:
                inputs = [argument.to(self.device, copy=True) for argument in arguments]
                if self.calls <= PLAIN_CALLS or shapes not in self.seen or len(self.graphs) == MOST_GRAPHS:
                    self.seen.add(shapes)
                    return self._plainly(inputs)
                graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(graph, stream=self.stream, capture_error_mode="thread_local"):
                    self.graphs[shapes] = graph, inputs, self.function(*inputs)
            graph, inputs, result = self.graphs[shapes]
            for place, argument in zip(inputs, arguments, strict=True):
                place.copy_(argument.pin_memory() if argument.is_cpu else argument, non_blocking=True)
            graph.replay()
            return result.clone()

    def _plainly(self, inputs: list[Tensor]) -> Tensor:
        """On the stream that will be recorded, so that libraries have set it up by then."""
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            result = self.function(*inputs)
        self.stream.synchronize()
        return result.clone()
