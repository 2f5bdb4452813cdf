"""Subcommands that inspect, copy and edit stores."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

import featurestore
from mmsa_utils.cli import options
from mmsa_utils.cli.messages import print_result
from mmsa_utils.cli.options import print_json

_OutputStore = Annotated[Path, Option(metavar="FILE", help="Output store.")]
_IdFile = Annotated[
    Path | None,
    Option(metavar="FILE", help="A file with one id per line, or a table with an id column."),
]
_StoreOrDirectory = Annotated[Path, Argument(help="A store, or an output directory of collect.")]
_TweetIds = Annotated[list[str] | None, Argument(help="Tweet ids.")]
_Backbones = Annotated[
    str | None, Option(metavar="A,B", help="Backbones to include. Default: all.")
]
_BACKBONE_COLUMNS = ["modality", "dim", "rows", "failed", "cleaning", "weights"]


def show_info(
    store: options.Store,
    verify: Annotated[bool, Option("--verify", help="Verify all checksums.")] = False,
    ties: Annotated[
        bool, Option("--ties", help="List the votes for labels that are blank because of a tie.")
    ] = False,
    json_output: options.JsonOutput = False,
) -> None:
    """Show a store's row count and backbones."""
    if verify:
        featurestore.verify_store(store)
    feature_store = featurestore.FeatureStore(store)
    summary = feature_store.info()
    if ties:
        summary["ties"] = feature_store.ties.to_dict("records")
    if json_output:
        print_json({**summary, "verified": verify})
        return
    _print_store_summary(summary)
    if verify:
        print("\nAll checksums are valid.")


def merge_stores(
    stores: Annotated[list[Path], Argument(help="Two or more stores.")],
    out: Annotated[Path, Option(metavar="FILE", help="Output store: a new file, or the first.")],
) -> None:
    """Merge the posts and embeddings of several stores into one."""
    print_result(featurestore.merge_stores(*stores, out=out))


def subset_store(
    store: options.Store, out: _OutputStore, ids: _IdFile = None, backbones: _Backbones = None
) -> None:
    """Copy a subset of the posts or backbones to a new store."""
    tweet_ids = featurestore.read_ids(ids) if ids else None
    print_result(featurestore.subset_store(store, out, ids=tweet_ids, backbones=backbones))


def export_store(
    store: options.Store,
    out: _OutputStore,
    ids: _IdFile = None,
    backbones: _Backbones = None,
    keep: Annotated[
        str, Option(metavar="A,B", help="Additional columns to export, such as event.")
    ] = "",
) -> None:
    """Export ids, embeddings and labels to a new store, without texts or image paths."""
    tweet_ids = featurestore.read_ids(ids) if ids else None
    exported = featurestore.export_store(store, out, ids=tweet_ids, backbones=backbones, keep=keep)
    print_result(f"{exported}\nColumns: {', '.join(exported.columns)}")


def drop_backbones(
    store: options.Store,
    backbones: Annotated[list[str], Argument(help="Backbone names, as mmsa info lists them.")],
) -> None:
    """Delete the embeddings of backbones from a store."""
    print_result(featurestore.drop_backbone(store, *backbones))


def remove_posts(store: _StoreOrDirectory, tweets: _TweetIds = None, ids: _IdFile = None) -> None:
    """Delete posts from a store or a collected directory, and exclude them from later runs."""
    print_result(featurestore.remove_posts(store, _read_tweet_ids(tweets, ids)))


def restore_posts(store: _StoreOrDirectory, tweets: _TweetIds = None, ids: _IdFile = None) -> None:
    """Stop excluding removed posts, so that the next extract, merge or collect adds them."""
    restored_ids = featurestore.restore_posts(store, _read_tweet_ids(tweets, ids))
    print(f"Posts restored: {len(restored_ids):,}.")


def _print_store_summary(summary: dict[str, Any]) -> None:
    from tabulate import tabulate

    removed = f", and {summary['removed']:,} removed" if summary["removed"] else ""
    print(f"{summary['rows']:,} rows, {summary['tweets']:,} tweets{removed}\n")
    rows = [
        [name, *(group[column] for column in _BACKBONE_COLUMNS)]
        for name, group in summary["backbones"].items()
    ]
    print(tabulate(rows, ["backbone", *_BACKBONE_COLUMNS]))
    for name, reason in summary["absent"].items():
        print_result(f"{name} is absent: {reason}")
    if "ties" in summary:
        print()
        print(tabulate(summary["ties"], "keys", disable_numparse=True) or "No label is tied.")


def _read_tweet_ids(tweet_ids: list[str] | None, id_file: Path | None) -> list[str]:
    if not (tweet_ids or id_file):
        raise BadParameter("expected tweet ids as arguments, or --ids FILE.")
    ids_in_file = featurestore.read_ids(id_file) if id_file else []
    return [*(tweet_ids or []), *ids_in_file]
