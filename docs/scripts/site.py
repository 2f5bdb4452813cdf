"""MkDocs hooks that add the pages outside docs/ to the site."""

from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parents[2]
EXTERNAL_PAGE_PATTERNS = (
    "README.md",
    "CHANGELOG.md",
    "data/README.md",
    "figures/*.md",
    "figures/*.png",
)


def on_files(files, config):
    for path in (path for pattern in EXTERNAL_PAGE_PATTERNS for path in ROOT.glob(pattern)):
        name = path.relative_to(ROOT).as_posix()
        files.append(File(name, str(ROOT), config.site_dir, config.use_directory_urls))
    return files


def on_page_markdown(markdown, page, **_):
    """Rewrite links, because the site has docs/ and the repository root in one directory."""
    if Path(page.file.abs_src_path).parent == ROOT / "docs":
        return markdown.replace("](../", "](")
    return markdown.replace("](docs/", "](").replace("](../docs/", "](../")
