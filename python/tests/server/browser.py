"""The web console in headless Chromium."""

import contextlib
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from serving import PATIENCE_S

QUIET = ["--disable-gpu", "--disable-quic", "--disable-sync"]


@contextlib.contextmanager
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        pytest.skip("install chromium, as scripts/install-clients does")
    expect.set_options(timeout=PATIENCE_S * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


class Console:
    """One browser tab. It notes whatever a page should never do."""

    def __init__(self, browser, origin, **options):
        self.origin, self.faults = origin, []
        options = {"viewport": {"width": 1280, "height": 800}, **options}
        self.context = browser.new_context(permissions=["clipboard-read"], **options)
        self.page = page = self.context.new_page()
        page.set_default_timeout(PATIENCE_S * 1000)
        page.on("pageerror", lambda error: self.faults.append(error))
        page.on("dialog", lambda dialog: (self.faults.append(dialog.message), dialog.dismiss()))
        page.on("console", self._note_message)
        self.context.on("request", self._note_request)
        self.editor = page.get_by_role("textbox", name="SQL")
        self.alert, self.status = page.get_by_role("alert"), page.get_by_role("status")
        self.cells = page.get_by_role("gridcell")

    def _note_message(self, message):
        # A breach of the security policy is logged as an error. So is each refused statement.
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.faults.append(message.text)

    def _note_request(self, request):
        if not request.url.startswith(f"{self.origin}/"):
            self.faults.append(request.url)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def show(self, tab):
        self.page.get_by_role("tab", name=tab, exact=True).click()

    def go(self, view):
        self.page.get_by_role("navigation").get_by_role("link", name=view).click()

    def sign_in(self, user, password, stay=False):
        self.page.get_by_label("User", exact=True).fill(user)
        self.page.get_by_label("Password", exact=True).fill(password)
        self.page.get_by_label("Keep this tab").set_checked(stay)
        self.button("Sign in").click()

    def write(self, sql):
        self.editor.press("ControlOrMeta+a")
        # Typing over coloured text makes Chromium itself try an inline style, which is refused.
        self.editor.press("Backspace")
        self.page.keyboard.insert_text(sql)

    def run(self, sql=None, keys="ControlOrMeta+Enter"):
        """Runs the text, or what is in the editor, to its end."""
        if sql:
            self.write(sql)
        with self.page.expect_request(lambda it: "/* console */" not in (it.post_data or "")):
            self.page.keyboard.press(keys)
        expect(self.button("Profile")).to_be_enabled()

    def sort_by(self, column):
        self.page.get_by_role("columnheader", name=column).get_by_role("button").click()

    def clipboard(self):
        return self.page.evaluate("navigator.clipboard.readText()")

    def stored(self):
        """All that the browser keeps for the page."""
        return self.page.evaluate("JSON.stringify([localStorage, sessionStorage, document.cookie])")

    def close(self):
        self.context.close()
        assert not self.faults, self.faults
