"""A picture that is small enough to reach a model as it is."""

from base64 import b64encode
from io import BytesIO

from PIL import Image

Image.new("RGB", (1, 1), "red").save(_file := BytesIO(), "PNG")
PIXEL = _file.getvalue()
PIXEL_BASE64 = b64encode(PIXEL).decode()
