"""Builds small documents and images for tests."""

import io
import zipfile


def _saved(save, *arguments):
    save(stream := io.BytesIO(), *arguments)
    return stream.getvalue()


def image(kind="PNG"):
    from PIL import Image

    return _saved(Image.new("RGB", (8, 8), "red").save, kind)


def pdf(*pages):
    from matplotlib import rc_context
    from matplotlib.backends.backend_pdf import PdfPages
    from matplotlib.figure import Figure

    def save(stream):
        with rc_context({"pdf.use14corefonts": True}), PdfPages(stream) as document:
            for text in pages:
                (figure := Figure()).text(0.1, 0.5, text)
                document.savefig(figure)

    return _saved(save)


def docx(heading, *paragraphs):
    from docx import Document

    document = Document()
    document.add_heading(heading)
    for paragraph in paragraphs:
        document.add_paragraph(paragraph)
    return _saved(document.save)


def xlsx(**sheets):
    from openpyxl import Workbook

    book = Workbook(write_only=True)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return _saved(book.save)


def pptx(*titles):
    from pptx import Presentation

    deck = Presentation()
    for title in titles:
        deck.slides.add_slide(deck.slide_layouts[0]).shapes.title.text = title
    return _saved(deck.save)


def archive(member, megabytes=0):
    """A ZIP file whose one member unpacks to that many megabytes."""

    def save(stream):
        with (
            zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as packed,
            packed.open(member, "w") as content,
        ):
            for _ in range(megabytes):
                content.write(bytes(1 << 20))

    return _saved(save)
