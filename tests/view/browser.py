"""Headless Chromium on a page of ours. Drawing in software is slow, so pages are small and waits are long."""

import contextlib
import io
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

FLAGS = [
    *("--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update"),
    *("--disable-sync", "--enable-unsafe-swiftshader"),
]
FEW_FRAMES = """
window.requestAnimationFrame = (draw) => setTimeout(() => draw(performance.now()), 1000);
window.cancelAnimationFrame = clearTimeout.bind(window);
"""


@contextlib.contextmanager
def rtsim_process(folder, *arguments):
    command = [sys.executable, "-m", "rtsim", *map(str, arguments)]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("no chromium on PATH")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=FLAGS) as browser:
        yield browser.new_context(viewport={"width": 940, "height": 600})


@contextlib.contextmanager
def browse(browser, url):
    """Fails if the page has a script error, or asks any other host for anything."""
    trouble = []
    with browser.new_page() as page:
        page.set_default_timeout(180_000)
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("request", lambda sent: sent.url.startswith((url, "data:", "blob:")) or trouble.append(sent.url))
        page.add_init_script(FEW_FRAMES)
        page.goto(f"{url}/?fixedDpr=0.3")
        page.add_style_tag(content=".mantine-Notifications-root { display: none }")  # "no GPU"
        yield page
        assert not trouble


def find_colour(page, rgb, within=None):
    """The mean pixel position of that hue in an element, by default the 3D view; or None."""
    boxes = [element.bounding_box() for element in page.locator(within or "canvas").all()]
    box = max(filter(None, boxes), key=lambda box: box["height"])
    pixels = np.asarray(Image.open(io.BytesIO(page.screenshot(clip=box))).convert("RGB"), float)
    chroma, wanted = pixels - pixels.mean(axis=2, keepdims=True), np.subtract(rgb, np.mean(rgb))
    strength = np.linalg.norm(chroma, axis=2)
    found = np.argwhere((strength > 30) & (chroma @ wanted > 0.97 * strength * np.linalg.norm(wanted)))
    return tuple(found.mean(axis=0)) if len(found) > 20 else None
