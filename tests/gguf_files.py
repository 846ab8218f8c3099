"""GGUF files for tests, written by the `gguf` package."""

from contextlib import closing, contextmanager

import gguf


@contextmanager
def gguf_writer(path, architecture, **options):
    """Yield a writer to add keys and tensors to, and write the file when the block ends."""
    with closing(gguf.GGUFWriter(path, architecture, **options)) as writer:
        yield writer
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
