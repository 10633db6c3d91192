"""Frame-by-frame work on several cores. Pillow and PyAV release the interpreter's lock while they code."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")


def threads() -> int:
    """Follows torch, which a data loader's workers and OMP_NUM_THREADS hold to one."""
    return min(torch.get_num_threads(), 16)


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map`, in order, with only a few items in hand at a time."""
    if threads() == 1:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(threads()) as pool:
        waiting: deque[Future[Result]] = deque()
        for item in items:
            waiting.append(pool.submit(work, item))
            if len(waiting) > threads():
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
