"""What a plan of ours says about itself, in the name of its network.

The name is the one text that a plain plan carries, and holds 4,095 bytes. An example is
`refittable #trtcy1 0<30522 stripped 8x16=Ab3xQz9+ 16x4=k0Pq`. A reader skips the words that it does
not know.

- `0<30522` says that the values of input 0 index a table of that size.
- `8x16=` is followed by a short digest of the name of each weight of that shape. TensorRT keeps
  only a weight's number of elements, so a refit would otherwise take a transposed matrix.
"""

import base64
import collections
import re
from collections.abc import Mapping

import xxhash

from trtcy.values import Shape

_MARK, _FORMAT = " #trtcy", "1"
_ENTRY = re.compile(r"([0-9]{1,19}(?:x[0-9]{1,19})+)=(.*)")
_INDEX_LIMIT = re.compile(r"([0-9]{1,9})<([0-9]{1,18})")
_TAG_LENGTH, _NAME_LIMIT = 4, 4095
_MOST_INDEX_LIMITS = 128


def with_index_limits(name: str, limits: Mapping[int, int]) -> str:
    """A network's name, with the limits of its inputs by their positions."""
    words = [f" {position}<{limit}" for position, limit in sorted(limits.items())]
    return f"{name}{_MARK}{_FORMAT}{''.join(words[:_MOST_INDEX_LIMITS])}" if words else name


def write(shapes: Mapping[str, Shape], stripped: bool, name: str = "") -> str:
    """A refittable network's name, which keeps the note of its present `name`.

    It lists about 1,000 matrices; any further ones go unchecked.
    """
    words: dict[str, str] = collections.defaultdict(str)
    note = name.partition(_MARK)[2] or _FORMAT
    room = _NAME_LIMIT - len(name := f"refittable{_MARK}{note}{' stripped' * stripped}")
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
        words = words if version == _FORMAT else []
        self.stripped = "stripped" in words
        limits = filter(None, map(_INDEX_LIMIT.fullmatch, words))
        self.index_limits = {int(each[1]): int(each[2]) for each in limits}
        self._shapes: dict[str, list[Shape]] = collections.defaultdict(list)
        entries = filter(None, map(_ENTRY.fullmatch, words))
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
