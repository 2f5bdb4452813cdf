"""HTML representations of tables for Jupyter."""

import html
from collections.abc import Callable

import pandas as pd

from featurestore.posts.images import create_thumbnail_uri
from featurestore.posts.redaction import get_sensitive_mask, redact_posts
from featurestore.posts.schema import get_strings
from featurestore.utils.errors import truncate_value

_THUMBNAIL_COLUMN = "image"
_THUMBNAIL_SIZE = 128
_MAX_CELL_LENGTH = 280
_PLAIN_TEXT_ROW_COUNT = 10


def render_table_html(
    caption: str, table: pd.DataFrame, thumbnails: list[str] | None = None
) -> str:
    """Return HTML for a caption above a table, with contact details redacted.

    Args:
        caption: Plain text.
        table: The rows to show. Cells and column names are escaped, and hidden from MathJax.
        thumbnails: HTML for each row from `render_thumbnails`, shown as the first column.
    """
    cells = redact_posts(table).astype(object).map(_format_cell)
    cells = cells.rename(columns=lambda name: html.escape(str(name)))
    if thumbnails and any(thumbnails):
        cells.insert(0, _THUMBNAIL_COLUMN, thumbnails, allow_duplicates=True)
    with pd.option_context("display.max_colwidth", None):
        body = cells.to_html(index=False, escape=False)
    return f'<div class="tex2jax_ignore mathjax_ignore"><p>{html.escape(caption)}</p>{body}</div>'


def render_thumbnails(posts: pd.DataFrame) -> list[str]:
    """Return HTML for each row's image: "" if it is unreadable, and a notice if it is sensitive."""
    rows = zip(get_strings(posts, "image_path"), get_sensitive_mask(posts), strict=True)
    return [_render_thumbnail(path, is_sensitive) for path, is_sensitive in rows]


def set_html_repr(table: pd.DataFrame, render_html: Callable[[], str]) -> pd.DataFrame:
    """Make Jupyter display `table` with `render_html`, and return it. Slices are not affected."""

    def build_mime_bundle(**_: object) -> dict[str, str]:
        # A notebook also saves each output as plain text, which must be redacted too.
        return {"text/plain": repr(redact_posts(table.head(_PLAIN_TEXT_ROW_COUNT)))}

    object.__setattr__(table, "_repr_html_", render_html)
    object.__setattr__(table, "_repr_mimebundle_", build_mime_bundle)
    return table


def _render_thumbnail(path: str, is_sensitive: bool) -> str:
    if not path:
        return ""
    if is_sensitive:
        return "hidden, as it may be graphic"
    uri = create_thumbnail_uri(path, _THUMBNAIL_SIZE)
    return f'<img src="{uri}" alt="The image of the post" style="max-width:none">' if uri else ""


def _format_cell(value: object) -> str:
    if value is None or value != value:
        return ""
    if isinstance(value, float):
        return f"{value:.2f}"
    return html.escape(truncate_value(value, _MAX_CELL_LENGTH))
