"""Small files for tests."""

import base64
import io

from pypdf import PdfWriter

from hardwon import File

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
PDF = b"%PDF-1.7\n\xff\xfe"


def png(name):
    """Return an image whose bytes end with its name."""
    return File(data=PNG + name.encode(), name=name)


def pdf(name):
    return File(data=PDF + name.encode(), name=name)


def long_pdf(pages, password=None):
    """Return a real PDF of blank pages."""
    writer, written = PdfWriter(), io.BytesIO()
    for _ in range(pages):
        writer.add_blank_page(100, 100)
    if password:
        writer.encrypt(password)
    writer.write(written)
    return File(data=written.getvalue(), name="long.pdf")


def sent(request):
    """Return the names of the files, made by `png` and `pdf`, whose bytes a model was sent."""
    return [file.data.removeprefix(PNG).removeprefix(PDF).decode() for file in request.files]
