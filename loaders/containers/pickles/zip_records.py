"""Zip members as blobs, each checked against its checksum the first time that it is read."""

from __future__ import annotations

import struct
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from io import BufferedReader

from ....core.text import quoted
from ...reading.source import MalformedError, RefusedError, SourceFile, copy_range, fill, truncated

CHUNK_BYTES = 4 << 20
MAX_DEFLATE_RATIO = 1_032  # the most that deflate can pack into one byte
LOCAL_HEADER = struct.Struct("<4s22xHH")  # signature, then the lengths of the name and the extras
ENCRYPTED = 0x1


def list_records(source: SourceFile, file: BufferedReader) -> dict[str, ZipRecord]:
    """Read the archive's directory."""
    try:
        with zipfile.ZipFile(file) as archive:
            members = archive.infolist()
    except (zipfile.BadZipFile, ValueError, OverflowError, NotImplementedError, OSError) as error:
        raise truncated("the directory at the end of its zip archive is lost or corrupt") from error
    # Some Windows archivers separate folders with backslashes.
    return {member.filename.replace("\\", "/"): ZipRecord(source, member) for member in members}


@dataclass
class ZipRecord:
    """One member of a zip archive, stored or deflated."""

    source: SourceFile
    member: zipfile.ZipInfo
    verified: bool = False

    @property
    def size(self) -> int:
        return self.member.file_size

    @property
    def is_stored(self) -> bool:
        return self.member.compress_type == zipfile.ZIP_STORED

    def check_readable(self) -> None:
        """Refuse a member that cannot be unpacked, or that claims more bytes than it can hold."""
        member = self.member
        if member.flag_bits & ENCRYPTED:
            raise RefusedError("the zip archive is encrypted.", "Zip it again without a password.")
        if not self.is_stored and member.compress_type != zipfile.ZIP_DEFLATED:
            raise RefusedError(
                f"the zip archive uses compression method {member.compress_type}.",
                "Zip it again with deflate or with no compression.",
            )
        ratio = 1 if self.is_stored else MAX_DEFLATE_RATIO
        fits = 0 <= member.header_offset <= self.source.size - member.compress_size
        if not fits or self.size > member.compress_size * ratio:
            raise self._corrupt("does not fit in the file")

    def read_into(self, buffer: memoryview, start: int) -> None:
        with self.source.open() as file:
            if self.is_stored and len(buffer) == self.size:
                self.seek(file)
                fill(buffer, file)
                if self._needs_checking() and zlib.crc32(buffer) != self.member.CRC:
                    raise self._corrupt("does not match its checksum")
                self.verified = True
                return
            self.verify(file)
            if self.is_stored:
                file.seek(self.seek(file) + start)
                fill(buffer, file)
            elif not copy_range(self._chunks(file), buffer, start):
                raise self._corrupt("is shorter than it claims")

    def verify(self, file: BufferedReader) -> None:
        """Compare the checksum, unless that was done before."""
        for _ in self._chunks(file) if self._needs_checking() else ():
            pass
        self.verified = True

    def seek(self, file: BufferedReader) -> int:
        """Move to the member's data and return its offset."""
        file.seek(self.member.header_offset)
        header = file.read(LOCAL_HEADER.size).ljust(LOCAL_HEADER.size)
        signature, name_bytes, extra_bytes = LOCAL_HEADER.unpack(header)
        if signature != b"PK\x03\x04":
            raise self._corrupt("is not where the directory says")
        return file.seek(name_bytes + extra_bytes, 1)

    def _needs_checking(self) -> bool:
        return not self.verified and self.member.CRC != 0  # torch writes 0 when told not to sum

    def _chunks(self, file: BufferedReader) -> Iterator[bytes]:
        """zipfile unpacks no more than the member claims, and compares the checksum at its end."""
        self.seek(file)
        try:
            with zipfile.ZipExtFile(file, "r", self.member) as content:
                while chunk := content.read(CHUNK_BYTES):
                    yield chunk
        except zipfile.BadZipFile as error:
            raise self._corrupt("does not match its checksum") from error
        except (zlib.error, EOFError) as error:
            raise self._corrupt("cannot be unpacked") from error

    def _corrupt(self, fault: str) -> MalformedError:
        return MalformedError(f"its record {quoted(self.member.filename)} {fault}")
