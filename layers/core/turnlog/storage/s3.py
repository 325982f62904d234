"""The S3 back end of `FileStore`."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from turnlog.errors import Unavailable
from turnlog.storage.aws_clients import get_aws_client, translate_aws_errors
from turnlog.storage.file_cache import FileCache

_PART_BYTES = 8 << 20
_PRESIGNED_URL_TTL_SECONDS = 300
_MAX_KEYS_PER_DELETE = 1000


class Bucket:
    def __init__(self, name: str) -> None:
        self._name = name

    @property
    def _client(self) -> Any:
        return get_aws_client("s3")  # created lazily: most invocations do not use S3

    def write(self, name: str, chunks: Iterable[bytes]) -> None:
        with self.start_upload(name) as upload:
            for chunk in chunks:
                upload.write(chunk)

    def start_upload(self, name: str, **headers: str) -> MultipartUpload:
        """Start an upload to the object `name`.

        `headers` are served with the object, and use boto3's parameter names.
        """
        return MultipartUpload(self._client, {"Bucket": self._name, "Key": name}, headers)

    def read(self, name: str, **options: str) -> bytes | None:
        """Return the content of the object `name`, or None if it does not exist.

        S3 reports a missing object only to callers with the `s3:ListBucket` permission.
        """
        with translate_aws_errors("The bucket"), suppress(self._client.exceptions.NoSuchKey):
            response = self._client.get_object(Bucket=self._name, Key=name, **options)
            data: bytes = response["Body"].read()
            return data
        return None

    def read_head(self, name: str, size: int) -> bytes:
        return self.read(name, Range=f"bytes=0-{size - 1}") or b""

    def list_modified_times(self, directory: str, after: str = "") -> dict[str, float]:
        """Return the modification times of up to 1,000 keys in `directory` after `after`."""
        for page in self._iter_pages(f"{directory}/", **({"StartAfter": after} if after else {})):
            if objects := page.get("Contents"):
                return {item["Key"]: item["LastModified"].timestamp() for item in objects}
        return {}

    def list_directories(self, parent: str, prefix: str = "") -> list[str]:
        pages = self._iter_pages(f"{parent}/{prefix}", Delimiter="/")
        return [entry["Prefix"][:-1] for page in pages for entry in page.get("CommonPrefixes", ())]

    def find_any_file(self, directory: str) -> str | None:
        return next(iter(self.list_modified_times(directory)), None)

    def list_files(self, directory: str) -> list[str]:
        return [
            item["Key"]
            for page in self._iter_pages(f"{directory}/")
            for item in page.get("Contents", ())
        ]

    def get_local_paths(self, names: Sequence[str]) -> list[Path]:
        return self._cache.get_paths(names)

    def get_scratch_directory(self) -> Path:
        return self._cache.directory

    @cached_property
    def _cache(self) -> FileCache:
        return FileCache(self.read)

    def delete(self, names: Sequence[str]) -> None:
        self._cache.evict(names)
        for batch in batched(names, _MAX_KEYS_PER_DELETE, strict=False):
            objects = [{"Key": name} for name in batch]
            with translate_aws_errors("The bucket"):
                response = self._client.delete_objects(
                    Bucket=self._name, Delete={"Objects": objects, "Quiet": True}
                )
            if response.get("Errors"):
                raise Unavailable(
                    f"S3 failed to delete {len(response['Errors'])} of {len(batch)} objects."
                )

    def delete_directory(self, name: str) -> None:
        for page in self._iter_pages(f"{name}/"):
            self.delete([entry["Key"] for entry in page.get("Contents", ())])

    def _iter_pages(self, prefix: str, **options: str) -> Iterator[Any]:
        with translate_aws_errors("The bucket"):
            paginator = self._client.get_paginator("list_objects_v2")
            yield from paginator.paginate(Bucket=self._name, Prefix=prefix, **options)

    def get_location(self, name: str) -> str:
        return f"s3://{self._name}/{name}"

    def create_presigned_url(self, name: str) -> str:
        """Return a short-lived presigned URL for `name`."""
        target = {"Bucket": self._name, "Key": name}
        return str(
            self._client.generate_presigned_url("get_object", target, _PRESIGNED_URL_TTL_SECONDS)
        )

    def get_presigned_origin(self) -> str:
        url = urlsplit(self.create_presigned_url("any"))
        return f"{url.scheme}://{url.netloc}"


class MultipartUpload:
    """A streaming multipart upload, completed only if the `with` block raises no exception."""

    def __init__(self, client: Any, target: dict[str, str], headers: dict[str, str]) -> None:
        self._client, self._target, self._headers = client, target, headers
        self._buffer = bytearray()
        self._parts: list[dict[str, Any]] = []

    def __enter__(self) -> Self:
        return self

    def write(self, chunk: bytes | bytearray) -> None:
        self._buffer += chunk
        if len(self._buffer) >= _PART_BYTES:
            self._send_part()

    def _send_part(self) -> None:
        client, part_number = self._client, len(self._parts) + 1
        with translate_aws_errors("The bucket"):
            if "UploadId" not in self._target:
                multipart_upload = client.create_multipart_upload(
                    **self._target, **self._headers, ChecksumAlgorithm="CRC32"
                )
                self._target["UploadId"] = multipart_upload["UploadId"]
            response = client.upload_part(
                **self._target, PartNumber=part_number, Body=self._buffer, ChecksumAlgorithm="CRC32"
            )
        part_fields = {
            name: response[name] for name in ("ETag", "ChecksumCRC32") if name in response
        }
        self._parts.append({"PartNumber": part_number, **part_fields})
        self._buffer = bytearray()

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        if exception_type is None:
            self._complete()
        elif "UploadId" in self._target:
            # If the abort fails too, the bucket's lifecycle rule removes the parts.
            with suppress(Unavailable), translate_aws_errors("The bucket"):
                self._client.abort_multipart_upload(**self._target)

    def _complete(self) -> None:
        with translate_aws_errors("The bucket"):
            if not self._parts:
                self._client.put_object(**self._target, **self._headers, Body=self._buffer)
                return
            if self._buffer:
                self._send_part()
            parts = {"Parts": self._parts}
            self._client.complete_multipart_upload(**self._target, MultipartUpload=parts)
