"""Messages and progress bars follow the level of the logger "disaster_mmsa"."""

import logging
import subprocess
import sys
import types

import pytest

from featurestore import extract
from featurestore.utils.log import logger, track_progress


@pytest.fixture
def warning_level():
    user_logger = logging.getLogger("disaster_mmsa")
    previous_level = user_logger.level
    user_logger.setLevel(logging.WARNING)
    yield
    user_logger.setLevel(previous_level)


def test_message_is_written_once_to_stderr(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "ipykernel", types.ModuleType("ipykernel"))  # Not running.
    monkeypatch.setattr(logging.root, "handlers", [logging.StreamHandler(sys.stderr)])
    logger.info("100% of rows")
    assert capsys.readouterr() == ("", "100% of rows\n")


def test_message_is_written_to_stdout_in_notebook(capsys, monkeypatch):
    monkeypatch.setattr("IPython.get_ipython", lambda: types.SimpleNamespace(kernel=object()))
    logger.info("20 rows")
    assert capsys.readouterr() == ("20 rows\n", "")


def test_warning_level_silences_messages_and_progress_bars(
    warning_level, fake_backbones, source, path, capsys
):
    extract(source, path, fake_backbones.names)
    with track_progress("Training") as advance_bar:
        advance_bar(1)
    assert capsys.readouterr() == ("", "")
    logger.warning("Skipped 1 row.")
    assert "Skipped 1 row." in "".join(capsys.readouterr())


def test_level_set_before_import_is_kept():
    script = (
        "import logging; logging.getLogger('disaster_mmsa').setLevel('ERROR');"
        "from featurestore.utils.log import logger; print(logger.level)"
    )
    assert int(subprocess.check_output([sys.executable, "-c", script])) == logging.ERROR


def test_progress_bar_sums_fractions_of_jobs(capsys):
    with track_progress("Training", job_count=4) as advance_bar:
        for _ in range(6):
            advance_bar(1 / 3)
    assert "Training:  50%" in capsys.readouterr().err
