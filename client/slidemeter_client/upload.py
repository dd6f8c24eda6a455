"""One job's files on their way up. Each is read once, and hashed as it goes."""

import hashlib
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from slidemeter_client.errors import SlideError
from slidemeter_client.slides import reading, stamps
from slidemeter_client.v1 import scoring_pb2 as messages

CHUNK_BYTES = 2**20
# Told how much is done, and of how much.
Progress = Callable[[int, int], None]


class Upload:
    def __init__(self, files: Mapping[str, Path], key: str, progress: Progress) -> None:
        self._paths, self._key, self._progress = list(files.values()), key, progress
        self._stamps = stamps(self._paths)
        self.sizes = [size for _, size, _, _ in self._stamps]
        self.declaration = messages.StartUploadRequest(
            idempotency_key=key,
            files=[
                messages.File(path=_acceptable(name), size_bytes=size)
                for name, size in zip(files, self.sizes, strict=True)
            ],
        )
        self._digests: dict[int, str] = {}
        self.fault: BaseException | None = None

    def chunks(self, received: Sequence[int]) -> Iterator[messages.Chunk]:
        """The chunks still to send. gRPC runs this on its own thread, so `fault` keeps errors."""
        done, total = sum(received), sum(self.sizes)
        try:
            for index, start in enumerate(received):
                for offset, data in self._read(index, start) if start < self.sizes[index] else ():
                    yield messages.Chunk(
                        idempotency_key=self._key, file_index=index, offset_bytes=offset, data=data
                    )
                    self._progress(done := done + len(data), total)
        except (Exception, KeyboardInterrupt) as error:
            self.fault = error

    def digests(self) -> list[str]:
        """Each file's SHA-256. Raises `SlideError` if a file has changed since the start."""
        for index, size in enumerate(self.sizes):
            if index not in self._digests:
                list(self._read(index, size))
        if stamps(self._paths) != self._stamps:
            raise SlideError("it changed while it was being sent; send it when it is whole")
        return [self._digests[index] for index in range(len(self.sizes))]

    def _read(self, index: int, start: int) -> Iterator[tuple[int, bytes]]:
        """Hashes all of a file, and gives the pieces from `start` on."""
        path, size, offset, digest = self._paths[index], self.sizes[index], 0, hashlib.sha256()
        with reading(path), path.open("rb", buffering=0) as file:
            while offset < size:
                data = file.read(min(CHUNK_BYTES, (start if offset < start else size) - offset))
                if not data:
                    raise SlideError("it shrank while it was being sent")
                digest.update(data)
                if offset >= start:
                    yield offset, data
                offset += len(data)
        self._digests[index] = digest.hexdigest()


def without_controls(text: str) -> str:
    """Replace control characters, and the bytes of a name that are not UTF-8."""
    return "".join("_" if unicodedata.category(c) in ("Cc", "Cs", "Zl", "Zp") else c for c in text)


def _acceptable(path: str) -> str:
    """A path as the server takes it. An overlong part keeps its end, which has the suffix."""
    parts = without_controls(path).replace("\\", "_").replace("\ufffd", "_").split("/")
    return "/".join(part.encode()[-255:].decode(errors="ignore") for part in parts)
