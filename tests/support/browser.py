"""Opening a generated page in Chromium."""

import shutil
from contextlib import contextmanager

from tests.support import skip_unless_required

OFFLINE_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


@contextmanager
def open_page(path):
    """Yield a Playwright page of the file `path`. On exit, assert that it raised no error and requested nothing."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        skip_unless_required("needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    faults, urls = [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=OFFLINE_ARGUMENTS).new_page()
        for event in ("console", "pageerror", "requestfailed", "dialog"):
            page.on(event, lambda fault: faults.append(fault))
        page.on("request", lambda request: urls.append(request.url))
        page.goto(path.as_uri())
        yield page
    assert faults == []
    assert [url for url in urls if not url.startswith("data:")] == [path.as_uri()]
