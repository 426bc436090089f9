"""Images inside TFRecord shards, addressed as shard@offset. Needs no TensorFlow."""

import dataclasses
import re
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import google_crc32c

from fopro_jax.data.images import UnreadableImage
from fopro_jax.data.stores import file_stamp, read_file

ADDRESS = re.compile(r"(.+)@([0-9]{1,18})")

# A record is its length (8 bytes), a checksum (4), the payload and another checksum (4).
_HEADER_BYTES = 12
_FOOTER_BYTES = 4


@dataclasses.dataclass(frozen=True)
class Shards:
    """A Store of tf.train.Example records whose `feature` holds an image file."""

    root: Path
    feature: str = "image"

    def read(self, path: str) -> bytes:
        address = ADDRESS.fullmatch(path)
        if not address:
            raise UnreadableImage("not a shard@offset address")
        return image_bytes(_read_record(self.root / address[1], int(address[2])), self.feature)

    def file(self, path: str) -> None:
        return None

    def stamp(self, paths: Sequence[str]) -> str:
        shards = sorted({path.rpartition("@")[0] for path in paths})
        return " ".join(file_stamp(self.root / shard) for shard in shards)


def scan_shard(shard: Path) -> Iterator[tuple[int, bytes]]:
    """Each record's offset and payload."""
    offset = 0
    while True:
        payload = _read_record(shard, offset)
        yield offset, payload
        offset += _HEADER_BYTES + len(payload) + _FOOTER_BYTES
        if offset >= shard.stat().st_size:
            return


def parse_example(payload: bytes) -> Any:
    """The features of a serialised tf.train.Example, by name."""
    from google.protobuf.message import DecodeError
    from tensorflow_datasets.proto import tf_example_pb2

    try:
        return tf_example_pb2.Example.FromString(payload).features.feature
    except DecodeError as error:
        raise UnreadableImage("damaged record") from error


def image_bytes(payload: bytes, feature: str) -> bytes:
    values = parse_example(payload)[feature].bytes_list.value
    if not values:
        raise UnreadableImage(f"record has no {feature!r}")
    return values[0]


def record_length(shard: Path, offset: int) -> int:
    """The length of the payload of the record that starts here. Raises UnreadableImage."""
    header = read_file(shard, offset, _HEADER_BYTES)
    length, checksum = struct.unpack("<QI", header)
    if checksum != masked_checksum(header[:8]):
        raise UnreadableImage("no record starts at this offset")
    return length


def masked_checksum(data: bytes) -> int:
    """CRC-32C, rotated and offset as TFRecord stores it."""
    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _read_record(shard: Path, offset: int) -> bytes:
    return read_file(shard, offset + _HEADER_BYTES, record_length(shard, offset))
