"""Reads what an offline Weights & Biases run has stored."""

import json
import struct


def wandb_records(path):
    """Decode a .wandb file: a 7-byte header, then LevelDB log frames in blocks of 32 KiB."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, payload = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        if (room := 32768 - at % 32768) < 7:
            at += room
            continue
        _, length, kind = struct.unpack_from("<IHB", data, at)
        payload += data[at + 7 : at + 7 + length]
        at += 7 + length
        if kind in (1, 4):
            yield Record.FromString(payload)
            payload = b""


def wandb_rows(path):
    return [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in r.history.item}
        for r in wandb_records(path)
        if r.HasField("history")
    ]
