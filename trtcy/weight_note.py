"""What a refittable plan of ours says about its weights, in the name of its network.

TensorRT keeps only each weight's number of elements, so it would take a transposed matrix. The name
is the one text that a plain plan carries, and holds 4,095 bytes. So the note has a short digest for
each weight's name, as in `refittable #trtcy1 stripped 8x16=Ab3xQz9+ 16x4=k0Pq`.
"""

import base64
import collections
import re
from collections.abc import Mapping

import xxhash

from trtcy.values import Shape

_MARK, _FORMAT = " #trtcy", "1"
_ENTRY = re.compile(r"([0-9]{1,19}(?:x[0-9]{1,19})+)=(.*)")
_TAG_LENGTH, _NAME_LIMIT = 4, 4095


def write(shapes: Mapping[str, Shape], stripped: bool) -> str:
    """A network's name. It lists about 1,000 matrices; any further ones go unchecked."""
    words: dict[str, str] = collections.defaultdict(str)
    room = _NAME_LIMIT - len(name := f"refittable{_MARK}{_FORMAT}{' stripped' * stripped}")
    for weight, shape in shapes.items():
        key = f" {'x'.join(map(str, shape))}="
        cost = _TAG_LENGTH + (0 if key in words else len(key))
        if sum(size > 1 for size in shape) > 1 and cost <= room:
            words[key] += _tag(weight)
            room -= cost
    return name + "".join(key + tags for key, tags in words.items())


class WeightNote:
    """An engine's name, taken apart. One that another tool wrote says nothing."""

    def __init__(self, name: str) -> None:
        self.name, _, note = name.partition(_MARK)
        version, *words = note.split(" ")
        self.stripped = version == _FORMAT and "stripped" in words
        self._shapes: dict[str, list[Shape]] = collections.defaultdict(list)
        entries = filter(None, map(_ENTRY.fullmatch, words if version == _FORMAT else ()))
        for shape, tags in (entry.groups() for entry in entries):
            for start in range(0, len(tags), _TAG_LENGTH):
                sizes = tuple(map(int, shape.split("x")))
                self._shapes[tags[start : start + _TAG_LENGTH]].append(sizes)

    def shapes(self, weight: str) -> list[Shape]:
        """The shapes that a weight may have: none, one, or more if two digests collide."""
        return self._shapes.get(_tag(weight), [])


def _tag(weight: str) -> str:
    digest = xxhash.xxh3_64_digest(weight.encode("utf-8", "surrogateescape"))
    return base64.b64encode(digest).decode()[:_TAG_LENGTH]
