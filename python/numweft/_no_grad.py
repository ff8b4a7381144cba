"""`no_grad`, as a block and as a decorator."""

import functools
import inspect
import types
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from typing import Any, cast

from numweft._core import _transforms

type Steps = Generator[Any, Any, Any]


@types.coroutine
def _each_step_paused(steps: Steps | Coroutine[Any, Any, Any]) -> Steps:
    """Runs `steps` under `no_grad`, but not the code that runs while it is suspended."""
    resume: Callable[[Any], Any] = steps.send
    given = None
    while True:
        try:
            with no_grad():
                item = resume(given)
        except StopIteration as end:
            return end.value
        try:
            resume, given = steps.send, (yield item)
        except BaseException as error:
            resume, given = steps.throw, error


class no_grad:
    """In it, this thread records nothing for `backward`, nor for a `grad` that has begun.

    Example:
        >>> w = nw.ones(2)
        >>> w.requires_grad = True
        >>> nw.sum(w * w).backward()
        >>> with nw.no_grad():
        ...     w -= 0.25 * w.grad
        >>> w.tolist()
        [0.5, 0.5]
    """

    def __enter__(self) -> None:
        _transforms.pause()

    def __exit__(self, *error: object) -> None:
        _transforms.resume()

    def __call__[F: Callable[..., Any]](self, f: F) -> F:
        def plain(*args: object, **kwargs: object) -> object:
            with self:
                return f(*args, **kwargs)

        def generator(*args: object, **kwargs: object) -> Steps:
            return (yield from _each_step_paused(f(*args, **kwargs)))

        async def coroutine(*args: object, **kwargs: object) -> object:
            return await _each_step_paused(f(*args, **kwargs))

        async def async_generator(*args: object, **kwargs: object) -> AsyncGenerator[Any, Any]:
            items = f(*args, **kwargs)
            step = items.asend(None)
            while True:
                try:
                    item = await _each_step_paused(step)
                except StopAsyncIteration:
                    return
                try:
                    step = items.asend((yield item))
                except BaseException as error:
                    step = items.athrow(error)

        wrapper: Callable[..., Any] = plain
        if inspect.isgeneratorfunction(f):
            wrapper = generator
        elif inspect.iscoroutinefunction(f):
            wrapper = coroutine
        elif inspect.isasyncgenfunction(f):
            wrapper = async_generator
        return cast(F, functools.wraps(f)(wrapper))
