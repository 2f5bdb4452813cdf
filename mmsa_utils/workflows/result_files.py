"""Writing a comparison's results file, tables and figures to an output directory."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from featurestore import FeatureStore, open_store
from featurestore.utils.arguments import validate_types
from featurestore.utils.atomic_write import atomic_write
from featurestore.utils.errors import InputError
from featurestore.utils.log import logger
from featurestore.utils.outputs import OutputKind, check_outputs, is_unmodified_since, write_outputs
from featurestore.utils.paths import to_path
from featurestore.utils.table_files import write_table
from featurestore.utils.temp_paths import remove_orphaned_temp_paths
from mmsa_utils import plots, tables
from mmsa_utils.evaluation.examples import read_content_hashes
from mmsa_utils.evaluation.results import Results
from mmsa_utils.evaluation.results_file import RESULTS_FILE, is_results_file
from mmsa_utils.evaluation.score_tables import build_experiment_tables
from mmsa_utils.plots import style
from mmsa_utils.tables.export import is_saved_table
from mmsa_utils.tables.methods import build_methods_files
from mmsa_utils.tables.reproduction import build_reproduction_files

_PlotFunction = Callable[..., Figure]
_Output = TypeVar("_Output")
_FILE_LIST_NAME = ".mmsa-figures"  # Lists what the latest `write_figures` wrote.
_CSV_NAMES = ("table.csv", "out_of_fold.csv")
_GROUPS_NAME = "groups.csv"
_RESULT_PLOTS: tuple[_PlotFunction, ...] = (
    plots.comparison,
    plots.heatmap,
    plots.confusion,
    plots.class_scores,
    plots.training_curves,
    plots.calibration,
    plots.architecture,
)
_EXPERIMENT_PLOTS: dict[str, _PlotFunction] = {
    "by_group": plots.by_group,
    "seeds": plots.seeds,
    "ablation": plots.ablation,
    "tuning": plots.tuning,
    "learning_curve": lambda results, **options: plots.learning_curve(results.curve, **options),
}


def prepare_output_directory(directory: Path) -> None:
    """Create `directory`, and fail before any training if `write_results` would fail after it."""
    directory.mkdir(parents=True, exist_ok=True)
    figure_names = [f"comparison.{suffix}" for suffix in style.FORMATS]
    names = [RESULTS_FILE, *_CSV_NAMES, *figure_names]
    check_outputs(directory, names, _get_output_kind(directory))
    remove_orphaned_temp_paths(directory / "cache")


def write_results(results: Results, directory: Path) -> None:
    """Write the outputs of `evaluate`, and delete those of an earlier call's experiments."""
    stale_names = _list_experiment_files() if (directory / RESULTS_FILE).exists() else []
    kind = _get_output_kind(directory)
    with write_outputs(directory, kind, stale_names=stale_names) as temp_directory:
        results.save(temp_directory / RESULTS_FILE)
        write_table(results.table(), temp_directory / "table.csv")
        write_table(results.predictions(), temp_directory / "out_of_fold.csv")
        if results.setting.by:
            write_table(_concat_group_scores(results), temp_directory / _GROUPS_NAME)
        plots.save(plots.comparison(results), temp_directory / "comparison")
        for name, table in build_experiment_tables(results).items():
            tables.save(table, temp_directory / f"table_{name}")
            plots.save(_EXPERIMENT_PLOTS[name](results), temp_directory / name)


@validate_types
def write_figures(
    results: Results | str | Path,
    out: str | Path,
    *,
    store: FeatureStore | str | Path | None = None,
    width: str | None = None,
    formats: Sequence[str] = style.FORMATS,
    posts: bool = True,
    paper_numbers: bool = False,
) -> list[str]:
    """Write every figure and table that applies to `results`, and a methods paragraph.

    The files of an earlier call are replaced or deleted. Each skipped figure is logged.

    Args:
        results: A `Results`, a results file, or the output directory of `run` or `evaluate`.
        out: The output directory.
        store: The store for the figures of the data. By default, the one that was scored.
        width: "single" or "double" for all figures. By default, each figure's default.
        formats: Any of "pdf", "svg" and "png".
        posts: Include the two figures that show individual posts.
        paper_numbers: Add the paper's published scores to the tables.

    Returns:
        The names of the figures, tables and texts that were written.

    Raises:
        ArgumentError: `width` or `formats` is invalid.
        OutputConflictError: A file in `out` was edited, or was not written by this package.
    """
    results_path = None
    if not isinstance(results, Results):
        results_path = to_path(results)
        results = Results.load(results_path)
    directory = to_path(out)
    style.validate_width(width or "single")
    style.validate_formats(formats)
    experiment_tables = build_experiment_tables(results)
    plot_functions = _collect_result_plots(results, experiment_tables)
    plot_functions |= _collect_store_plots(results, results_path, store, include_posts=posts)
    plot_options = {"width": width} if width else {}
    texts = build_methods_files(results)
    if results.setting.versions:
        texts |= build_reproduction_files(results)

    written_names = []
    kind = _get_output_kind(directory)
    with write_outputs(directory, kind, stale_names=_read_file_list(directory)) as temp_directory:
        for name, plot in plot_functions.items():
            figure = _create_or_skip(name, partial(plot, **plot_options))
            if figure is not None:
                plots.save(figure, temp_directory / name, formats)
                written_names.append(name)
        score_tables = _create_score_tables(results, paper_numbers, "ablation" in experiment_tables)
        for name, table in (score_tables | experiment_tables).items():
            if table is not None:
                tables.save(table, temp_directory / f"table_{name}")
                written_names.append(f"table_{name}")
        _write_texts_and_file_list(temp_directory, texts)
    return written_names + [name for name in texts if "/" not in name]


def _collect_result_plots(results: Results, experiments: Iterable[str]) -> dict[str, _PlotFunction]:
    plot_functions = {plot.__name__: plot for plot in _RESULT_PLOTS}
    plot_functions |= {name: _EXPERIMENT_PLOTS[name] for name in experiments}
    return {name: partial(plot, results) for name, plot in plot_functions.items()}


def _collect_store_plots(
    results: Results,
    results_path: Path | None,
    store: FeatureStore | str | Path | None,
    *,
    include_posts: bool,
) -> dict[str, _PlotFunction]:
    setting = results.setting
    scored_path = setting.test or setting.store
    if store is None and not Path(scored_path).exists():
        logger.warning(f"Skipped the figures of the data: {scored_path} is missing. Set `store`.")
        return {}
    store = open_store(store or scored_path)
    results = _infer_content_hashes(results, results_path, store)
    keys = _find_stored_keys(results, store)
    posts = store.posts
    scored_sources = posts["source"].iloc[store.index.find_rows(keys)]
    posts = posts[posts["source"].isin(scored_sources)]  # The store may hold other sources.
    plot_functions: dict[str, _PlotFunction] = {
        "disaster_types": partial(plots.disaster_types, posts),
        "sentiment": partial(plots.sentiment, posts, pooling=setting.pooling),
        "label_agreement": partial(plots.label_agreement, posts),
        "embedding_map": partial(
            plots.embedding_map,
            store,
            results.run().backbones,
            label=setting.label,
            pooling=setting.pooling,
            ids=keys,
        ),
    }
    if include_posts:
        plot_functions["gallery"] = partial(plots.gallery, posts)
        plot_functions["examples"] = partial(_plot_explained_examples, results, store)
    return plot_functions


def _plot_explained_examples(results: Results, store: FeatureStore, **options: Any) -> Figure:
    from mmsa_utils.workflows.held_out_examples import explain_examples  # Imports torch.

    return plots.examples(results, explained=explain_examples(results, store=store), **options)


def _infer_content_hashes(results: Results, path: Path | None, store: FeatureStore) -> Results:
    """For a results file without content hashes, use the store's if it is not newer."""
    if results.content_hashes is not None or path is None:
        return results
    if not is_unmodified_since(store.path, path / RESULTS_FILE if path.is_dir() else path):
        return results
    return replace(results, content_hashes=read_content_hashes(results, store))


def _find_stored_keys(results: Results, store: FeatureStore) -> pd.DataFrame:
    """Return the keys of the scored rows that `store` still has. Log removed and changed rows."""
    indices = results.tested if results.setting.test else np.arange(len(results.rows))
    current_hashes = read_content_hashes(results, store)[indices]
    is_stored = current_hashes != b""
    if missing_count := (~is_stored).sum():
        logger.warning(
            f"{store.path} no longer has {missing_count:,} of the scored rows. The figures of the "
            "data omit them."
        )
    if results.content_hashes is not None:
        is_changed = is_stored & (current_hashes != results.content_hashes[indices])
        if is_changed.any():
            logger.warning(
                f"The text or image of {is_changed.sum():,} scored rows has changed in "
                f"{store.path}. The examples omit them."
            )
    return results.rows.iloc[indices[is_stored]]


def _create_score_tables(
    results: Results, paper_numbers: bool, has_ablation: bool
) -> dict[str, pd.DataFrame | None]:
    factories = {
        "scores": partial(tables.scores, results),
        "unimodal": partial(tables.unimodal, results, paper_numbers=paper_numbers),
        "multimodal": partial(tables.multimodal, results, paper_numbers=paper_numbers),
    }
    if not has_ablation:  # The ablation table has the same tests.
        factories["paired_tests"] = partial(tables.significance, results)
    return {name: _create_or_skip(f"table_{name}", create) for name, create in factories.items()}


def _create_or_skip(name: str, create: Callable[[], _Output]) -> _Output | None:
    try:
        return create()
    except InputError as error:
        logger.warning(f"Skipped {name}: {error}")
        return None


def _concat_group_scores(results: Results) -> pd.DataFrame:
    run_tables = {
        (run.features, run.recipe.name): results.group_scores(run.features, run.recipe.name)
        for run in results.runs
    }
    return pd.concat(run_tables, names=["features", "recipe", "group"]).reset_index()


def _write_texts_and_file_list(directory: Path, texts: dict[str, str]) -> None:
    names = [path.name for path in directory.iterdir() if not path.name.startswith(".")]
    file_list = "".join(f"{name}\n" for name in sorted([*names, *texts]))
    for name, text in (texts | {_FILE_LIST_NAME: file_list}).items():
        with atomic_write(directory / name) as temp_path:
            temp_path.write_text(text, encoding="utf-8")


def _read_file_list(directory: Path) -> list[str]:
    """Return the files of the latest `write_figures`, ignoring paths outside `directory`."""
    path = directory / _FILE_LIST_NAME
    names = path.read_text("utf-8").splitlines() if path.is_file() else []
    return [name for name in names if name and not {"..", "/"} & {*Path(name).parts}]


def _list_experiment_files() -> list[str]:
    names = [_GROUPS_NAME]
    for experiment in _EXPERIMENT_PLOTS:
        names += [f"{experiment}.{suffix}" for suffix in style.FORMATS]
        names += [f"table_{experiment}.{suffix}" for suffix in ("tex", "md", "csv")]
    return names


def _get_output_kind(directory: Path) -> OutputKind:
    """`evaluate`, `figures`, `plots.save` and `tables.save` may replace each other's files."""
    return OutputKind("results", partial(_is_result_file, directory))


def _is_result_file(directory: Path, path: Path) -> bool:
    """Recognize a file without a manifest entry, by the file that its run wrote after it."""
    name = path.relative_to(directory).as_posix()
    if name == _FILE_LIST_NAME:
        return True
    if name == RESULTS_FILE:
        return is_results_file(path)
    if path.suffix[1:] in style.FORMATS:
        return style.is_saved_figure(path)
    if name in (*_CSV_NAMES, _GROUPS_NAME):
        has_results = (directory / RESULTS_FILE).exists()
        return has_results and is_unmodified_since(path, directory / "comparison.png")
    is_listed = name in _read_file_list(directory)
    if is_listed and is_unmodified_since(path, directory / _FILE_LIST_NAME):
        return True
    return is_saved_table(path)
