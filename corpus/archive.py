"""Stores recordings without the names of the machine that made them."""

import io
import lzma
import os
import socket
import struct
import sys
import sysconfig
import tarfile
import zlib
from pathlib import Path

# See docs/recording.md.
FILE_HEADER_BYTES = 12
FRAME_HEADER = struct.Struct("<cII")


def neutral_streams(project: Path, python_path: str) -> dict[str, bytes]:
    """The streams that were recorded in `project`, under new file names."""
    names = {str(project): "/project", sys.prefix: "/env", sysconfig.get_path("stdlib"): "/python/lib"}
    names |= {sys.base_prefix: "/python", str(project.parent.parent) + "/": "/scratch/"}
    names |= {f'"host":"{socket.gethostname()}"': '"host":"host"'}
    names |= {f"Z-{socket.gethostname()}-": "Z-host-"}
    names |= {folder: "/extra" for folder in python_path.split(os.pathsep) if folder}
    paths = sorted(project.glob(".leakline/*/*.lkl"))
    return {f"{number}.lkl": renamed(path.read_bytes(), names) for number, path in enumerate(paths)}


def renamed(stream: bytes, names: dict[str, str]) -> bytes:
    parts, position = [stream[:FILE_HEADER_BYTES]], FILE_HEADER_BYTES
    while position + FRAME_HEADER.size <= len(stream):
        tag, length, _ = FRAME_HEADER.unpack_from(stream, position)
        position += FRAME_HEADER.size + length
        payload = stream[position - length : position]
        if tag == b"J":
            for name in sorted(names, key=len, reverse=True):
                payload = payload.replace(name.encode(), names[name].encode())
        elif tag in (b"C", b"L"):
            # A close-up has the length of each text before it, so a name gives way to another that is as long.
            for name in sorted((it for it in names if it.startswith("/")), key=len, reverse=True):
                payload = payload.replace(name.encode(), names[name].rjust(len(name.encode()), "/").encode())
        parts += [FRAME_HEADER.pack(tag, len(payload), zlib.crc32(payload)), payload]
    return b"".join(parts)


def write(path: Path, files: dict[str, bytes]) -> None:
    with lzma.open(path, "wb") as packed, tarfile.open(fileobj=packed, mode="w") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
