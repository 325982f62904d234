"""The file store interface, and its local directory back end."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

from turnlog.storage.disk import convert_write_error

SCRATCH_DIRECTORY = "scratch"


class FileStore(Protocol):
    """The file store interface.

    Names are `/`-separated, and each part must be a safe path component.
    """

    def write(self, name: str, chunks: Iterable[bytes]) -> None:
        """Write `chunks` to `name`, atomically and durably."""

    def read_head(self, name: str, size: int) -> bytes:
        """Return the first `size` bytes of `name`, or b"" if it does not exist."""

    def list_directories(self, parent: str, prefix: str = "") -> list[str]:
        """Return the subdirectories of `parent` whose names start with `prefix`."""

    def find_any_file(self, directory: str) -> str | None:
        """Return an arbitrary file of `directory`, or None.

        `directory` must have no subdirectories.
        """

    def list_files(self, directory: str) -> list[str]:
        """Return the files of `directory`, which must have no subdirectories."""

    def get_local_paths(self, names: Sequence[str]) -> list[Path]:
        """Return local paths for the immutable files `names`.

        If a file is missing, its returned path does not exist.
        """

    def get_scratch_directory(self) -> Path:
        """Return a private local directory for temporary files."""

    def delete(self, names: Sequence[str]) -> None:
        """Delete `names`, ignoring those that do not exist."""

    def delete_directory(self, name: str) -> None: ...

    def get_location(self, name: str) -> str:
        """Return the path or S3 URL of `name`, for display to the operator."""


@contextmanager
def create_temporary_directory(files: FileStore) -> Iterator[Path]:
    """Yield a temporary directory.

    An `OSError`, such as a full disk, is raised as `Unavailable`.
    """
    try:
        with tempfile.TemporaryDirectory(dir=files.get_scratch_directory()) as directory:
            yield Path(directory)
    except OSError as error:
        raise convert_write_error("A working file", error) from error


class LocalFileStore:
    def __init__(self, root: Path) -> None:
        self._root = root

    def write(self, name: str, chunks: Iterable[bytes]) -> None:
        path = self._root / name
        partial_path = path.with_name(f".{path.name}.partial")
        try:
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            partial_path.touch(0o600)
            with partial_path.open("wb") as file:
                file.writelines(chunks)
                file.flush()
                os.fsync(file.fileno())
            partial_path.replace(path)
        except OSError as error:
            raise convert_write_error("The file", error) from error
        finally:
            if partial_path.exists():
                partial_path.unlink()

    def read_head(self, name: str, size: int) -> bytes:
        with suppress(FileNotFoundError), (self._root / name).open("rb") as file:
            return file.read(size)
        return b""

    def list_directories(self, parent: str, prefix: str = "") -> list[str]:
        paths = (self._root / parent).glob(f"{prefix}*")
        return [f"{parent}/{path.name}" for path in paths if path.is_dir()]

    def find_any_file(self, directory: str) -> str | None:
        return next(
            (f"{directory}/{path.name}" for path in (self._root / directory).glob("[!.]*")), None
        )

    def list_files(self, directory: str) -> list[str]:
        return [f"{directory}/{path.name}" for path in (self._root / directory).glob("*")]

    def get_local_paths(self, names: Sequence[str]) -> list[Path]:
        return [self._root / name for name in names]

    def get_scratch_directory(self) -> Path:
        with suppress(OSError):  # on a full disk, a query that writes nothing still works
            (self._root / SCRATCH_DIRECTORY).mkdir(0o700, exist_ok=True)
        return self._root / SCRATCH_DIRECTORY

    def delete(self, names: Sequence[str]) -> None:
        for path in (self._root / name for name in names):
            if path.exists():
                path.unlink(missing_ok=True)
                with suppress(OSError):  # the directory is not empty
                    path.parent.rmdir()

    def delete_directory(self, name: str) -> None:
        if (path := self._root / name).exists():
            shutil.rmtree(path)

    def get_location(self, name: str) -> str:
        return str(self._root / name)
