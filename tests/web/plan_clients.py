"""What the tests of the plan view share."""

import io
import json
import re

from PIL import Image


def encode_png(size=(120, 80)):
    stream = io.BytesIO()
    Image.new("RGB", size, "tan").save(stream, "PNG")
    return stream.getvalue()


def get_overlay(response):
    """Return what the plan view draws of a tool's result."""
    return json.loads(re.search(r"data-overlay='([^']*)'", response.html)[1])
