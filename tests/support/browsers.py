"""Real Chromium and Firefox, and what every test of a page does in them.

A test that asks for `browser` runs in Chromium with the integration tests, and in Firefox with
the long ones. With `@core`, it runs in both with the integration tests.
"""

import io
import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from support.servers import until

PROGRAMS = {"chromium": ("chromium", "chromium-browser"), "firefox": ("firefox-esr", "firefox")}
QUIET_CHROMIUM = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
# Beside Playwright's own, which turn off updates, telemetry and Safe Browsing.
QUIET_FIREFOX = {
    "app.normandy.enabled": False,
    "browser.region.network.url": "",
    "dom.push.connection.enabled": False,
    "extensions.systemAddon.update.enabled": False,
    "network.captive-portal-service.enabled": False,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
}
# A page shows the server's refusals, which have a status, and may abort its own requests.
REPORT_FAULTS = """{
    const on = (name, tell) => addEventListener(name, (event) => {
        if (tell(event)) console.error(`Fault: ${tell(event)}`);
    });
    on("error", ({ message }) => message);
    on("securitypolicyviolation", (breach) => `${breach.effectiveDirective}: ${breach.blockedURI}`);
    on("unhandledrejection", ({ reason }) =>
        reason.status === undefined && reason.name !== "AbortError" && `${reason} ${reason.stack}`);
}"""
CHROMIUM = pytest.param("chromium", marks=pytest.mark.integration)
core = pytest.mark.parametrize(
    "browser", [CHROMIUM, pytest.param("firefox", marks=pytest.mark.integration)], indirect=True
)
chromium_only = pytest.mark.parametrize("browser", [CHROMIUM], indirect=True)
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module", params=[CHROMIUM, pytest.param("firefox", marks=pytest.mark.long)])
def browser(request, tmp_path_factory):
    downloads = tmp_path_factory.mktemp("downloads")
    with launched(request.param, downloads_path=downloads) as running:
        running.downloads = downloads
        yield running


@contextmanager
def launched(name, **options):
    if not (program := next(filter(None, map(shutil.which, PROGRAMS[name])), None)):
        pytest.skip(f"needs {name} on the PATH")
    with sync_playwright() as playwright:
        if name == "chromium":
            yield playwright.chromium.launch(
                executable_path=program, args=QUIET_CHROMIUM, **options
            )
        else:
            # This channel drives a stock Firefox, by WebDriver BiDi.
            yield playwright.firefox.launch(
                channel="moz-firefox",
                executable_path=program,
                firefox_user_prefs=QUIET_FIREFOX,
                env=os.environ | {"MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1"},
                **options,
            )


@contextmanager
def signed_in(context, server, token=None, heading="Worklist"):
    """A page on which any script error, breach of the policy or outside request fails the test."""
    page, faults = context.new_page(), []
    own = f"http://{server.http}/", "data:", "blob:"
    page.add_init_script(REPORT_FAULTS)
    page.on("console", lambda line: line.text.startswith("Fault: ") and faults.append(line.text))
    page.on("request", lambda asked: asked.url.startswith(own) or faults.append(asked.url))
    with context:
        page.goto(own[0])
        sign_in(page, token or server.token)
        expect(page.get_by_role("heading", name=heading)).to_be_visible()
        yield page
    assert not faults, faults


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def confirm(page, name):
    press(page.get_by_role("dialog"), name)
    expect(page.get_by_role("dialog")).to_have_count(0)


def downloaded(browser):
    """Waits for a file, and takes it. Playwright hears of only some of Firefox's downloads."""

    def finished():
        files = list(browser.downloads.iterdir())
        is_whole = len(files) == 1 and files[0].suffix not in (".part", ".crdownload")
        return is_whole and files[0].stat().st_size and files[0]

    file = until(finished)
    content = io.BytesIO(file.read_bytes())
    file.unlink()
    return content


def on_screen(page, x, y, size):
    """Of a point of an image of `size` that the viewer shows whole."""
    box = page.locator(".viewer").bounding_box()
    zoom = min(box["width"] / size[0], box["height"] / size[1])
    centre = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    return centre[0] + (x - size[0] / 2) * zoom, centre[1] + (y - size[1] / 2) * zoom


def drag(page, places, size):
    page.mouse.move(*on_screen(page, *places[0], size))
    page.mouse.down()
    for place in places[1:]:
        page.mouse.move(*on_screen(page, *place, size), steps=4)
    page.mouse.up()
