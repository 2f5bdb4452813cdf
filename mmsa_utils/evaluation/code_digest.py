"""A hash of the training code, which invalidates cached runs when that code changes."""

import ast
import hashlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

# Glob patterns, relative to the package, of all code that determines a run's predictions.
TRAINING_SOURCE_PATTERNS = (
    "labels/**/*.py",
    "folds/**/*.py",
    "fusion/**/*.py",
    "metrics.py",
    "evaluation/cached_runs.py",
    "evaluation/run_trainer.py",
)


@cache
def compute_training_digest() -> str:
    """Hash the definitions in the files of `TRAINING_SOURCE_PATTERNS`."""
    paths = find_source_files(Path(__file__).parents[1], TRAINING_SOURCE_PATTERNS)
    return compute_code_digest(path.read_bytes() for path in paths)


def find_source_files(root: Path, patterns: Iterable[str]) -> list[Path]:
    """Return the files below `root` that match `patterns`.

    Raises:
        RuntimeError: A pattern matches no file, so a change to the moved code would go undetected.
    """
    paths = []
    for pattern in patterns:
        matches = list(root.glob(pattern))
        if not matches:
            raise RuntimeError(
                f"The source pattern {pattern!r} matches no file in {root}. Update "
                "TRAINING_SOURCE_PATTERNS, or reinstall disaster-mmsa."
            )
        paths += matches
    return paths


def compute_code_digest(sources: Iterable[bytes]) -> str:
    """Hash the top-level definitions, ignoring their order, imports, comments and docstrings."""
    trees = (_ImportAndDocstringRemover().visit(ast.parse(source)) for source in sources)
    definitions = sorted(ast.unparse(node) for tree in trees for node in tree.body)
    return hashlib.sha256("\n".join(definitions).encode()).hexdigest()


class _ImportAndDocstringRemover(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> Any:
        is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        if is_docstring or isinstance(node, ast.Import | ast.ImportFrom):
            return None
        return super().visit(node)
