"""Public functions with many keyword arguments, which travel on as one dataclass."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

Fields = ParamSpec("Fields")
Options = TypeVar("Options")
Result = TypeVar("Result")


def takes_fields_of(
    options: Callable[Fields, Options],
) -> Callable[[Callable[[Options], Result]], Callable[Fields, Result]]:
    """Let callers pass the fields of `options` to a function that is written to take it whole."""

    def decorate(function: Callable[[Options], Result]) -> Callable[Fields, Result]:
        @wraps(function)
        def call(*args: Fields.args, **kwargs: Fields.kwargs) -> Result:
            return function(options(*args, **kwargs))

        fields = list(inspect.signature(options).parameters.values())
        vars(call)["__signature__"] = inspect.signature(function).replace(parameters=fields)
        return call

    return decorate
