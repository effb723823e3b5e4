"""Working on several items at once, in order and in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from growdet.errors import GrowdetError


def overlapped[T, U](work: Callable[[T], U], items: Iterable[T], threads: int, reach: int = 1) -> Iterator[U]:
    """`map`, on threads: decoders and engines release the GIL. With none, nothing is taken ahead of its turn."""
    if not threads:
        yield from map(work, items)
        return
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[U]] = deque()
    remaining, fault, wait = iter(items), None, True
    try:
        while True:
            try:
                pending.append(pool.submit(work, next(remaining)))
            except StopIteration:
                break
            except GrowdetError as error:  # what came before a source failed is still delivered
                fault = error
                break
            if len(pending) > 2 * threads * reach:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except KeyboardInterrupt:
        wait = False  # the results so far are saved, even if a thread is stuck
        raise
    finally:
        pool.shutdown(wait, cancel_futures=True)
    if fault:
        raise fault
