"""A pickle reader that builds data and runs nothing.

Python's own unpickler can be told which classes to hand out, but it still lets a file allocate
without bound, hash without end and overflow the C stack. This one has no such instruction:
names become `Global`, calls become `Placeholder`, and its work is linear in the file's length.
The instructions are described in the standard library's `pickletools`.
"""

from __future__ import annotations

import codecs
import mmap
import pickle
import struct
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from ....core.text import printable
from ....core.values import within_reach
from ...reading.source import MalformedError, RefusedError, truncated
from .values import Global, OpaqueKey, PersistentId, Placeholder, Span

MAX_PICKLE_BYTES = 100_000_000  # without array data; 100,000 tensors take about 15 MB
MAX_INSTRUCTIONS = 10_000_000  # a tensor takes about 30; each one can allocate an object
MAX_NESTING = 1_000  # Python's default recursion limit stops its own pickler sooner
MAX_INLINE_BYTES = 4_096  # a longer string is array data, and stays in the file
MAX_LINE_BYTES = 65_536  # of a number or a name in the text protocol

Buffer = bytes | mmap.mmap


@dataclass(frozen=True)
class Unpickled:
    """One pickle's value, the persistent ids and names in it, and the offset at which it ends."""

    value: Any
    persistent_ids: list[PersistentId]
    end: int
    classes: tuple[str, ...]


def unpickle(data: Buffer, start: int = 0, end: int | None = None) -> Unpickled:
    """Read the pickle that begins at `start`."""
    return _Machine(data, start, len(data) if end is None else end).run()


def _too_large(what: str) -> RefusedError:
    return RefusedError(
        f"its pickle is over the limit of {what}.", "Save the weights on their own."
    )


class _Machine:
    """The pickle stack machine."""

    def __init__(self, data: Buffer, start: int, end: int) -> None:
        self.data = data
        self.position = start
        self.end = end
        self.limit = min(end, start + MAX_PICKLE_BYTES)  # moves on as array data is passed over
        self.stack: list[Any] = []
        self.marked: list[list[Any]] = []
        self.memo: dict[int, Any] = {}
        self.persistent_ids: list[PersistentId] = []
        self.globals: set[Global] = set()

    def run(self) -> Unpickled:
        data, stop = self.data, pickle.STOP[0]
        try:
            for _ in range(MAX_INSTRUCTIONS):
                position = self.position
                if position >= self.limit:
                    raise self.overrun(position + 1)
                self.position = position + 1
                if data[position] == stop:
                    names = tuple(sorted(printable(str(name)) for name in self.globals))
                    return Unpickled(self.stack.pop(), self.persistent_ids, self.position, names)
                _INSTRUCTIONS[data[position]](self)
        except (LookupError, ValueError, TypeError) as error:
            raise MalformedError(f"its pickle makes no sense at byte {self.position:,}") from error
        raise _too_large(f"{MAX_INSTRUCTIONS:,} instructions")

    # Arguments

    def overrun(self, wanted: int) -> RefusedError:
        if wanted > self.end:
            return truncated("its pickle ends early")
        return _too_large(f"{MAX_PICKLE_BYTES:,} bytes")

    def take(self, count: int) -> bytes:
        start = self.position
        self.position = stop = start + count
        if stop > self.limit:
            raise self.overrun(stop)
        return self.data[start:stop]

    def number(self, width: int) -> int:
        return int.from_bytes(self.take(width), "little")

    def line(self, limit: int = MAX_LINE_BYTES) -> bytes:
        stop = self.data.find(b"\n", self.position, min(self.position + limit, self.end))
        if stop >= 0:
            return self.take(stop + 1 - self.position)[:-1]
        if self.position + limit > self.end:
            raise self.overrun(self.position + limit)
        raise _too_large(f"{limit:,} bytes in a line")

    def line_index(self) -> int:
        index = int(self.line(limit=16))
        if index < 0:
            raise ValueError("negative memo index")
        return index

    # Values

    def push(self, value: Any) -> None:
        self.stack.append(value)

    def string(self, length_bytes: int, *, is_text: bool) -> None:
        size = self.number(length_bytes)
        if size <= MAX_INLINE_BYTES:
            raw = self.take(size)
            self.stack.append(raw.decode("utf-8", "replace") if is_text else raw)
            return
        self.stack.append(Span(self.position, size, is_text))
        self.position += size
        self.limit = min(self.end, self.limit + size)

    def quoted_string(self) -> None:
        escaped = self.line(MAX_PICKLE_BYTES)[1:-1]
        self.push(codecs.decode(escaped, "unicode_escape").encode("latin-1"))

    def long(self, length_bytes: int) -> None:
        value = int.from_bytes(self.take(self.number(length_bytes)), "little", signed=True)
        self.push(within_reach(value))

    def decimal(self) -> None:
        text = self.line(limit=4_000)  # converting digits takes quadratic time
        self.push(text == b"01" if text in (b"00", b"01") else within_reach(int(text.rstrip(b"L"))))

    # Containers

    def mark(self) -> None:
        if len(self.marked) >= MAX_NESTING:
            raise _too_large(f"{MAX_NESTING:,} levels of nesting")
        self.marked.append(self.stack)
        self.stack = []

    def pop_marked(self) -> list[Any]:
        values, self.stack = self.stack, self.marked.pop()
        return values

    def pop_last(self, count: int) -> list[Any]:
        if len(self.stack) < count:
            raise IndexError("the stack is too short")
        values = self.stack[-count:]
        del self.stack[-count:]
        return values

    def extend(self, values: Iterable[Any]) -> None:
        target = self.stack[-1]
        list.extend(target.items if isinstance(target, Placeholder) else target, values)

    def update(self, keys_and_values: list[Any]) -> None:
        target = self.stack[-1]
        keys = map(as_key, keys_and_values[::2])
        pairs = zip(keys, keys_and_values[1::2], strict=True)
        dict.update(target.entries if isinstance(target, Placeholder) else target, pairs)

    def marked_dict(self) -> None:
        keys_and_values = self.pop_marked()
        self.push({})
        self.update(keys_and_values)

    # The memo

    def put(self, index: int) -> None:
        self.memo[index] = self.stack[-1]

    def get(self, index: int) -> None:
        self.stack.append(self.memo[index])

    # What would run code

    def named(self, module: str, name: str) -> Global:
        value = Global(module, name)
        self.globals.add(value)
        return value

    def line_global(self) -> Global:
        return self.named(
            self.line().decode("utf-8", "replace"), self.line().decode("utf-8", "replace")
        )

    def stack_global(self) -> None:
        module, name = self.pop_last(2)
        if not isinstance(module, str) or not isinstance(name, str):
            raise TypeError("a global's name is not a string")
        self.push(self.named(module, name))

    def call(self, callee: Any, args: Any, keywords: Any = None) -> None:
        if type(args) is not tuple:
            raise TypeError("a call's arguments are not a tuple")
        self.stack.append(Placeholder(callee, args, state=keywords))

    def marked_call(self) -> None:
        callee, *args = self.pop_marked()
        self.call(callee, tuple(args))

    def build(self) -> None:
        state = self.stack.pop()
        if not isinstance(self.stack[-1], Placeholder):
            raise TypeError("only an object has a state")
        self.stack[-1].state = state

    def persistent(self, value: Any) -> None:
        self.persistent_ids.append(PersistentId(value))
        self.stack.append(self.persistent_ids[-1])


def as_key(value: Any) -> Any:
    """Return a stand-in that is quick to hash. Python 2 wrote its names as bytes."""
    if type(value) is str or (type(value) is int and value.bit_length() <= 64):
        return value
    if type(value) is bytes and len(value) <= MAX_INLINE_BYTES:
        return value.decode("utf-8", "replace")
    return OpaqueKey(value)


_MEANINGS: dict[bytes, Callable[[_Machine], object]] = {
    pickle.PROTO: lambda m: m.take(1),
    pickle.FRAME: lambda m: m.take(8),
    pickle.READONLY_BUFFER: lambda m: None,
    pickle.MARK: _Machine.mark,
    pickle.POP: lambda m: m.stack.pop() if m.stack else m.pop_marked(),
    pickle.POP_MARK: _Machine.pop_marked,
    pickle.DUP: lambda m: m.push(m.stack[-1]),
    pickle.NONE: lambda m: m.push(None),
    pickle.NEWTRUE: lambda m: m.push(True),
    pickle.NEWFALSE: lambda m: m.push(False),
    pickle.INT: _Machine.decimal,
    pickle.LONG: _Machine.decimal,
    pickle.BININT: lambda m: m.push(int.from_bytes(m.take(4), "little", signed=True)),
    pickle.BININT1: lambda m: m.push(m.take(1)[0]),
    pickle.BININT2: lambda m: m.push(m.number(2)),
    pickle.LONG1: lambda m: m.long(1),
    pickle.LONG4: lambda m: m.long(4),
    pickle.FLOAT: lambda m: m.push(float(m.line())),
    pickle.BINFLOAT: lambda m: m.push(struct.unpack(">d", m.take(8))[0]),
    pickle.STRING: _Machine.quoted_string,
    pickle.UNICODE: lambda m: m.push(m.line(MAX_PICKLE_BYTES).decode("raw_unicode_escape")),
    pickle.SHORT_BINSTRING: lambda m: m.string(1, is_text=False),
    pickle.BINSTRING: lambda m: m.string(4, is_text=False),
    pickle.SHORT_BINBYTES: lambda m: m.string(1, is_text=False),
    pickle.BINBYTES: lambda m: m.string(4, is_text=False),
    pickle.BINBYTES8: lambda m: m.string(8, is_text=False),
    pickle.BYTEARRAY8: lambda m: m.string(8, is_text=False),
    pickle.SHORT_BINUNICODE: lambda m: m.string(1, is_text=True),
    pickle.BINUNICODE: lambda m: m.string(4, is_text=True),
    pickle.BINUNICODE8: lambda m: m.string(8, is_text=True),
    pickle.EMPTY_TUPLE: lambda m: m.push(()),
    pickle.TUPLE1: lambda m: m.push((m.stack.pop(),)),
    pickle.TUPLE2: lambda m: m.push(tuple(m.pop_last(2))),
    pickle.TUPLE3: lambda m: m.push(tuple(m.pop_last(3))),
    pickle.TUPLE: lambda m: m.push(tuple(m.pop_marked())),
    pickle.EMPTY_LIST: lambda m: m.push([]),
    pickle.LIST: lambda m: m.push(m.pop_marked()),
    pickle.APPEND: lambda m: m.extend(m.pop_last(1)),
    pickle.APPENDS: lambda m: m.extend(m.pop_marked()),
    # Sets are read as lists, so that their members are never hashed.
    pickle.EMPTY_SET: lambda m: m.push([]),
    pickle.FROZENSET: lambda m: m.push(m.pop_marked()),
    pickle.ADDITEMS: lambda m: m.extend(m.pop_marked()),
    pickle.EMPTY_DICT: lambda m: m.push({}),
    pickle.DICT: _Machine.marked_dict,
    pickle.SETITEM: lambda m: m.update(m.pop_last(2)),
    pickle.SETITEMS: lambda m: m.update(m.pop_marked()),
    pickle.PUT: lambda m: m.put(m.line_index()),
    pickle.BINPUT: lambda m: m.put(m.take(1)[0]),
    pickle.LONG_BINPUT: lambda m: m.put(m.number(4)),
    pickle.MEMOIZE: lambda m: m.put(len(m.memo)),
    pickle.GET: lambda m: m.get(m.line_index()),
    pickle.BINGET: lambda m: m.get(m.take(1)[0]),
    pickle.LONG_BINGET: lambda m: m.get(m.number(4)),
    pickle.GLOBAL: lambda m: m.push(m.line_global()),
    pickle.STACK_GLOBAL: _Machine.stack_global,
    pickle.EXT1: lambda m: m.push(m.named("copyreg", f"extension_{m.number(1)}")),
    pickle.EXT2: lambda m: m.push(m.named("copyreg", f"extension_{m.number(2)}")),
    pickle.EXT4: lambda m: m.push(m.named("copyreg", f"extension_{m.number(4)}")),
    pickle.REDUCE: lambda m: m.call(*m.pop_last(2)),
    pickle.NEWOBJ: lambda m: m.call(*m.pop_last(2)),
    pickle.NEWOBJ_EX: lambda m: m.call(*m.pop_last(3)),
    pickle.INST: lambda m: m.call(m.line_global(), tuple(m.pop_marked())),
    pickle.OBJ: _Machine.marked_call,
    pickle.BUILD: _Machine.build,
    pickle.PERSID: lambda m: m.persistent(m.line()),
    pickle.BINPERSID: lambda m: m.persistent(m.stack.pop()),
}
_INSTRUCTIONS = {opcode[0]: meaning for opcode, meaning in _MEANINGS.items()}
