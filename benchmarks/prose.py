"""Real prose that compresses about 3:1: sentences of the AWS API reference.

They are by Amazon Web Services (Apache License 2.0), and are read from the installed botocore.
"""

import functools
import gzip
import random
import re
from pathlib import Path

import botocore

from .report import RESULTS

_SHORTEST_SENTENCE = 60
_OPENING = 40


def _sentences() -> list[str]:
    """Shuffled, and no two with the same opening: the reference repeats itself as conversations do not."""
    by_opening: dict[str, str] = {}
    for model in sorted(Path(botocore.__file__).parent.glob("data/*/*/service-2.json.gz")):
        for paragraph in re.findall(r"<p>(.*?)</p>", gzip.decompress(model.read_bytes()).decode()):
            for text in re.split(r"(?<=\.) +", re.sub(r"<[^>]+>", "", paragraph)):
                if len(text) > _SHORTEST_SENTENCE and text[-1] == "." and text.isascii() and "\\" not in text:
                    by_opening.setdefault(text[:_OPENING], text)
    sentences = list(by_opening.values())
    random.Random(0).shuffle(sentences)
    return sentences


@functools.cache
def _corpus() -> Path:
    path = RESULTS / f"prose-{botocore.__version__}.txt"
    if not path.exists():
        RESULTS.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".part")
        unfinished.write_text(" ".join(_sentences()))
        unfinished.replace(path)
    return path


class Prose:
    """Reads on through about 15 MB, never repeating. Readers with one `start` give the same text."""

    def __init__(self, start: int = 0) -> None:
        self._position = start

    def take(self, characters: int) -> str:
        start, self._position = self._position, self._position + characters
        with _corpus().open("rb") as corpus:
            corpus.seek(start)
            text = corpus.read(characters).decode()
        if len(text) < characters:
            raise ValueError(f"the prose ends before character {start + characters:,}")
        return text
