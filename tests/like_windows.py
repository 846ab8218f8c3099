"""Run commands under the limits of Windows. On Windows itself, just run them.

Reads a JSON list of commands from stdin, and writes what became of each to the file in argv[1].
"""

import json
import locale
import mmap
import os
import re
import signal
import sys
import warnings
from contextlib import redirect_stderr, redirect_stdout, suppress
from io import BytesIO, TextIOWrapper
from pathlib import Path

import weightsmith
from weightsmith.cli.main import main
from weightsmith.core import files

PACKAGE = os.path.join(weightsmith.__path__[0], "")  # noqa: PTH118
# From comparing dir() of each module with that of CPython's Windows build.
POSIX_ONLY = {
    os: r"p(read|write)v?|readv|writev|posix_\w+|POSIX_\w+|sched_\w+|f?statvfs|f?pathconf|sysconf"
    r"|fork\w*|register_at_fork|wait[34]?|killpg|nice|[gs]et(e?[ug]id|priority|loadavg)|uname"
    r"|sendfile|splice|copy_file_range|memfd_create|sync|fdatasync|lockf|[fl]?chown|fchmod|fwalk"
    r"|\w+xattr|mkfifo|SEEK_(DATA|HOLE)|O_(DIRECT\w*|CLOEXEC|NO(ATIME|FOLLOW)|NONBLOCK|\w?SYNC)",
    mmap: r"(MAP|MADV|PROT)_\w+",
    signal: r"SIG(ALRM|BUS|CHLD|HUP|KILL|PIPE|QUIT|USR\d)|alarm|setitimer|pthread_\w+",
}

faults = []
"""What Windows would have refused, kept here because the caller may swallow the error."""


def is_ours(file):
    return file.startswith(PACKAGE)


def hide_from_us(module, pattern):
    """Torch and the standard library know that this is Linux, and still get the names."""
    hidden = {name: vars(module).pop(name) for name in dir(module) if re.fullmatch(pattern, name)}

    def find(name):
        if name not in hidden or is_ours(sys._getframe(1).f_code.co_filename):
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        return hidden[name]

    module.__getattr__ = find


def open_or_mapped():
    lines = Path("/proc/self/maps").read_text(encoding="utf-8").splitlines()
    yield from (line[line.index("/") :] for line in lines if "/" in line)
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            yield str(descriptor.readlink())


def refuse_if_in_use(event, arguments):
    count = {"os.rename": 2, "os.remove": 1, "shutil.rmtree": 1}.get(event)
    if count is None or (event == "os.remove" and arguments[1] != -1):  # that is within rmtree
        return
    places = tuple(f"{os.path.realpath(path)}/" for path in arguments[:count])
    for held in open_or_mapped():
        if f"{held}/".startswith(places):
            refuse(OSError(f"{event} while {held} is open"))


def refuse(error):
    faults.append(str(error))
    raise error


def rename_as_on_windows(source, target):
    if os.path.lexists(target) and source != target:
        refuse(FileExistsError(f"rename onto {target}"))
    os.replace(source, target)  # noqa: PTH105


def fsync_as_on_windows(descriptor):
    try:
        os.write(descriptor, b"")
    except OSError:
        refuse(OSError("fsync of what is not open for writing"))


def pretend():
    for module, pattern in POSIX_ONLY.items():
        hide_from_us(module, pattern)
    os.rename, os.fsync = rename_as_on_windows, fsync_as_on_windows
    locale.setlocale(locale.LC_CTYPE, "C")  # names stay Unicode, but text is not UTF-8 by default
    sys.addaudithook(refuse_if_in_use)
    files.ON_WINDOWS = True


def run(command):
    out, err = (TextIOWrapper(BytesIO(), "cp437", write_through=True) for _ in range(2))
    with redirect_stdout(out), redirect_stderr(err), warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always", EncodingWarning)
        try:
            code = main(command)
        except SystemExit as stop:
            code = stop.code
        except Exception as error:
            code = repr(error)
    lack_encoding = [w for w in seen if w.category is EncodingWarning and is_ours(w.filename)]
    found = [*faults, *(f"{w.filename}:{w.lineno} names no encoding" for w in lack_encoding)]
    faults.clear()
    out, err = (stream.buffer.getvalue().decode("cp437") for stream in (out, err))
    return {"code": code, "faults": found, "out": out, "err": err}


if __name__ == "__main__":
    if sys.platform == "linux":
        pretend()
    results = [run(command) for command in json.load(sys.stdin)]
    Path(sys.argv[1]).write_text(json.dumps(results), encoding="utf-8")
