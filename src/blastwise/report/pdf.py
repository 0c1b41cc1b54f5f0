"""Renders a report's HTML as PDF, with no browser and no network access."""

import io

import plutoprint


class _EmptyResourceFetcher(plutoprint.ResourceFetcher):
    """Replaces the default fetcher, which would open any URL or file that a page names."""

    def fetch_url(self, url: str) -> plutoprint.ResourceData:
        return plutoprint.ResourceData(b"")


def render_pdf(html: str) -> bytes:
    """Return a self-contained page as an A4 PDF whose text can be selected."""
    book = plutoprint.Book(plutoprint.PAGE_SIZE_A4)
    book.custom_resource_fetcher = _EmptyResourceFetcher()
    book.load_html(html)
    stream = io.BytesIO()
    book.write_to_pdf_stream(stream)
    return stream.getvalue()
