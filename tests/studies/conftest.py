import shutil

import pytest


@pytest.fixture
def open_page(tmp_path):
    """Opens a copy of a page in Chromium, and checks that it fetches and logs nothing."""
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]

    def opened(path):
        address = shutil.copy(path, tmp_path / "alone.html").as_uri()
        page = playwright.chromium.launch(executable_path=chromium, args=flags).new_page()
        fetched, messages = [], []
        page.on("request", lambda request: fetched.append(request.url))
        page.on("console", lambda message: messages.append(message.text))
        page.goto(address)
        assert (fetched, messages) == ([address], [])
        return page

    with sync_playwright() as playwright:
        yield opened
