"""Helpers for the tests that run in Chromium. conftest.py has their fixtures."""

import shutil

import pytest

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
PHONE_VIEWPORT = {"width": 320, "height": 640}
requires_chromium = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")


def click_button(page, name):
    page.get_by_role("button", name=name).first.click()


def has_no_overflow_at_phone_width(page):
    page.set_viewport_size(PHONE_VIEWPORT)
    return page.evaluate("document.documentElement.scrollWidth") <= PHONE_VIEWPORT["width"]
