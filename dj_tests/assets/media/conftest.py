import pytest
from PIL import JpegImagePlugin

from dj_resources.processes import usage


@pytest.fixture
def decodes(monkeypatch):
    """The size of each JPEG as it is decoded, which is then always in this process."""
    sizes = []
    load_prepare = JpegImagePlugin.JpegImageFile.load_prepare

    def note_and_prepare(image):
        sizes.append(image.size)
        load_prepare(image)

    monkeypatch.setattr(JpegImagePlugin.JpegImageFile, "load_prepare", note_and_prepare)
    monkeypatch.setattr(usage, "START_SECONDS", float("inf"))
    return sizes
