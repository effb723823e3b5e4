"""The metadata of an export's file. One that cannot be parsed has none.

ONNX is read without the onnx package, which would add 30 MB to the light install and is slow to import.
"""

from collections.abc import Iterator

from defusedxml import ElementTree

# Field numbers in onnx.proto: of ModelProto, then of each entry.
METADATA_PROPS, KEY, VALUE = 14, 1, 2
VARINT, LENGTH_DELIMITED = 0, 2  # protobuf's wire types; these messages have no other


def _varint(message: memoryview, at: int) -> tuple[int, int]:
    """The number, and where it ends."""
    number = 0
    for index, byte in enumerate(message[at : at + 10]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, at + index + 1
    raise ValueError("not a protobuf")


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    """The number and bytes of each string or nested message."""
    at = 0
    while at < len(message):
        tag, at = _varint(message, at)
        size, at = _varint(message, at)
        if tag & 7 == LENGTH_DELIMITED and at + size <= len(message):
            yield tag >> 3, message[at : at + size]
            at += size
        elif tag & 7 != VARINT:
            raise ValueError("not a protobuf")


def onnx_metadata(content: bytes) -> dict[str, str]:
    try:
        entries = [
            dict(_fields(each)) for field, each in _fields(memoryview(content)) if field == METADATA_PROPS
        ]
        return {str(each.get(KEY, b""), "utf-8"): str(each.get(VALUE, b""), "utf-8") for each in entries}
    except ValueError:
        return {}


def xml_metadata(content: bytes) -> dict[str, str]:
    try:
        entries = ElementTree.fromstring(content).iterfind("rt_info/*")
    except ElementTree.ParseError, ValueError, LookupError:  # the last is for an unknown encoding
        return {}
    return {entry.get("name", entry.tag): entry.get("value", "") for entry in entries}
