"""A read-only dataset directory on a web server."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ccsn_schema.storage.store import RemoteStore
from ccsn_schema.utils import http
from ccsn_schema.utils.errors import CcsnError


class HttpStore(RemoteStore):
    """The query of `url`, such as an access token, is sent with the request for each file."""

    def __init__(self, url: str, storage_options: dict[str, Any]) -> None:
        try:
            self.location = http.redact_url(url).rstrip("/")
        except ValueError as error:
            raise CcsnError(f"The dataset's URL is malformed: {error}.") from None
        if unsupported := sorted(storage_options.keys() - {"headers"}):
            raise CcsnError(f"storage_options has the key '{unsupported[0]}', but HTTP takes only 'headers'.")
        self._url_parts = urlsplit(url)
        self._headers = storage_options.get("headers")

    def read(self, name: str, limit_bytes: int) -> bytes | None:
        with suppress(FileNotFoundError), _translate_not_found():
            return http.read_url(self._get_url(name), limit_bytes, headers=self._headers)
        return None

    def download(self, name: str, target_path: Path, limit_bytes: int) -> None:
        with _translate_not_found():
            url = self._get_url(name)
            http.download_file(url, target_path, limit_bytes=limit_bytes, headers=self._headers, durable=False)

    def _get_url(self, name: str) -> str:
        return self._url_parts._replace(path=f"{self._url_parts.path.rstrip('/')}/{name}").geturl()


@contextmanager
def _translate_not_found() -> Iterator[None]:
    try:
        yield
    except http.HttpStatusError as error:
        if error.status_code in (404, 410):
            raise FileNotFoundError(str(error)) from None
        raise
