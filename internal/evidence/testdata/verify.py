"""Verifies an audit log or a bundle as docs/audit-format.md describes, with no code of the gateway's.

    verify.py KEY_FILE (AUDIT_FOLDER | BUNDLE) [CHECKPOINT_FILE]

It prints "ok", the number of records and the number of policy parts, or the first fault with status 1.
It takes no account of the journal, so it is for a log whose gateway was not cut off by a power failure.
"""

import base64
import hashlib
import json
import re
import sys
import zlib
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

Line = dict[str, Any]


class Fault(Exception):
    pass


def require(condition: object, fault: str) -> None:
    if not condition:
        raise Fault(fault)


def sha256(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def parse(raw: bytes) -> Line:
    before, _, after = raw.rpartition(b',"crc":"')
    require(after == b'%08x"}' % zlib.crc32(before), "crc")
    line: Line = json.loads(raw)
    require(line["v"] == (2 if "keys" in line else 1), "format")
    return line


class Stack:
    def __init__(self) -> None:
        self.count = 0
        self.entries: list[tuple[int, bytes]] = []

    def push(self, level: int, digest: bytes) -> None:
        self.count += 1 << level
        while self.entries and self.entries[-1][0] == level:
            level, digest = level + 1, sha256(b"\x01" + self.entries.pop()[1] + digest)
        self.entries.append((level, digest))

    def push_leaf(self, raw: bytes) -> None:
        self.push(0, sha256(b"\x00" + raw))

    def peaks(self) -> list[bytes]:
        return [digest for _, digest in self.entries]

    def root(self) -> bytes:
        *others, root = self.peaks() or [sha256(b"")]
        for digest in reversed(others):
            root = sha256(b"\x01" + digest + root)
        return root


@dataclass
class Checkpoint:
    note: str
    size: int
    root: bytes
    further: list[str]

    @staticmethod
    def read(note: str) -> "Checkpoint":
        lines = note.rpartition("\n\n")[0].split("\n")
        return Checkpoint(note, int(lines[1]), base64.b64decode(lines[2]), lines[4:])

    def check_signature(self, key: str) -> None:
        name, _, encoded = key.split("+", 2)
        public = base64.b64decode(encoded)
        text, _, signature_line = self.note.rpartition("\n\n")
        dash, signer, encoded = signature_line.rstrip("\n").split(" ")
        signature = base64.b64decode(encoded)
        require(dash == "\u2014" and signer == name == text.split("\n")[0] and public[0] == 1, "name")
        require(signature[:4] == sha256(name.encode() + b"\n" + public)[:4], "signature")
        try:
            Ed25519PublicKey.from_public_bytes(public[1:]).verify(signature[4:], text.encode() + b"\n")
        except InvalidSignature:
            raise Fault("signature") from None


class Chain:
    def __init__(self, trusted: str, notes: list[str]) -> None:
        self.handovers = [Checkpoint.read(note) for note in notes]
        self.keys = [self.handovers[0].further[0].removeprefix("key ") if notes else trusted]
        for i, handover in enumerate(self.handovers):
            require(handover.further[0] == "key " + self.keys[i] and handover.further[1].startswith("next-key "), "chain")
            require(i == 0 or handover.size > self.handovers[i - 1].size, "chain")
            handover.check_signature(self.keys[i])
            self.keys.append(handover.further[1].removeprefix("next-key "))
        require(trusted in self.keys and len({key.split("+")[0] for key in self.keys}) == 1, "chain")
        self.trusted = self.keys.index(trusted)

    def in_force(self, checkpoint: Checkpoint) -> int:
        return sum(handover.size < checkpoint.size for handover in self.handovers)

    def open(self, note: str) -> Checkpoint:
        checkpoint = Checkpoint.read(note)
        checkpoint.check_signature(self.keys[self.in_force(checkpoint)])
        return checkpoint

    def trusts(self, checkpoint: Checkpoint) -> bool:
        return self.in_force(checkpoint) >= self.trusted


class Policies:
    """Counts the parts that belong to the policy which they name."""

    def __init__(self) -> None:
        self.parts = 0
        self.run: list[str] = []

    def take(self, record: Line) -> None:
        if record["kind"] != "policy":
            return
        digest = sha256(record["text"].encode())[:16].hex()
        if "agent" in record or "database" in record:
            self.run.append(digest)
            return
        require(digest == record["policy"], "policy")
        listed = json.loads(record["text"])["parts"]
        self.parts += 1 + sum(digest in listed for digest in self.run)
        self.run = []


def verify_log(folder: Path, key: str, kept: list[str], policies: Policies) -> int:
    notes = [(folder / "checkpoint").read_text("utf-8"), *kept]
    paths = sorted(path for path in folder.iterdir() if re.fullmatch(r"\d{16}\.jsonl", path.name))
    chain = Chain(key, parse(paths[-1].read_bytes().split(b"\n")[0]).get("keys", []))
    awaited = [checkpoint for checkpoint in map(chain.open, notes) if checkpoint.size > 0]
    stack, first = Stack(), int(paths[0].stem)
    trusted, announced, excused = chain.trusted == 0, 0, 0
    unsigned: list[str] = []

    def compare(checkpoint: Checkpoint) -> None:
        nonlocal trusted, excused
        require(checkpoint.size == stack.count and checkpoint.root == stack.root(), "root")
        trusted, excused = trusted or chain.trusts(checkpoint), announced
        unsigned.clear()

    def compare_awaited() -> None:
        for checkpoint in [c for c in awaited if c.size == stack.count]:
            compare(checkpoint)
            awaited.remove(checkpoint)

    for path in paths:
        *lines, torn = path.read_bytes().split(b"\n")
        require(lines and (not torn or path == paths[-1]), "torn")
        for number, raw in enumerate(lines):
            record = parse(raw)
            require((record["kind"] == "file") == (number == 0), "file")
            if number == 0:
                require(record["seq"] == int(path.stem), "file")
                peaks = [base64.b64decode(peak) for peak in record["peaks"]]
                if path == paths[0]:
                    levels = [level for level in reversed(range(64)) if first >> level & 1]
                    for level, peak in zip(levels, peaks, strict=True):
                        stack.push(level, peak)
                    compare_awaited()
                require(record["seq"] == stack.count, "seq")
                require(peaks == stack.peaks(), "peaks")
                earlier = [handover for handover in chain.handovers if handover.size <= record["seq"]]
                require(record.get("keys", []) == [handover.note for handover in earlier], "keys")
                if earlier and earlier[-1].size == record["seq"]:
                    compare(earlier[-1])
            require(record["seq"] == stack.count, "seq")
            if record["kind"] == "checkpoint":
                compare(chain.open(record["note"]))
            else:
                unsigned.append(record["time"])
            if record.get("type") == "retention":
                announced = max(announced, int(record["details"]["first_kept"]))
            policies.take(record)
            stack.push_leaf(raw)
            compare_awaited()
    require(not awaited, "a checkpoint is not reached")
    require(trusted, "untrusted")
    require(first <= excused, "the start is missing")
    times = [datetime.fromisoformat(time.rstrip("Z")) for time in unsigned]
    require(not times or max(times) - min(times) <= timedelta(minutes=1), "unsigned")
    return stack.count - first


def verify_bundle(path: Path, key: str, kept: list[str], policies: Policies) -> int:
    start, *lines, rest = path.read_bytes().split(b"\n")
    head = parse(start)
    require(not rest and head["kind"] == "bundle", "start")
    require([name for name in head if name != "keys"] == ["v", "kind", "selection", "checkpoint", "crc"], "members")
    chain = Chain(key, head.get("keys", []))
    latest = chain.open(head["checkpoint"])
    require(chain.trusts(latest), "untrusted")
    awaited = [checkpoint for checkpoint in map(chain.open, kept) if checkpoint.size > 0]
    stack, records = Stack(), 0
    for raw in lines:
        line = parse(raw)
        if "seq" in line:
            require(line["seq"] == stack.count, "seq")
            stack.push_leaf(raw)
            policies.take(line)
            records += 1
        else:
            require(list(line) == ["v", "kind", "first", "level", "hash", "crc"] and line["kind"] == "proof", "members")
            require(line["first"] == stack.count and line["first"] % (1 << line["level"]) == 0, "proof")
            stack.push(line["level"], base64.b64decode(line["hash"]))
        if awaited and awaited[0].size == stack.count:
            require(awaited.pop().root == stack.root(), "not consistent")
    require(stack.count == latest.size and stack.root() == latest.root, "root")
    require(not awaited, "no consistency proof")
    return records


def main(key_file: str, target: str, *checkpoint_files: str) -> int:
    key, path, policies = Path(key_file).read_text("utf-8").strip(), Path(target), Policies()
    kept = [Path(name).read_text("utf-8") for name in checkpoint_files]
    try:
        records = (verify_log if path.is_dir() else verify_bundle)(path, key, kept, policies)
    except Fault as fault:
        print("fault:", fault)
        return 1
    print("ok", records, policies.parts)
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
