import shutil

import pytest
from helpers import ROOT

from featurestore import LabelError, OutputConflictError, extract, read_labels, read_posts
from mmsa_utils import add_labels, agreement
from mmsa_utils.annotation.session import LabelSession


@pytest.fixture
def posts(sample):
    """Six posts, of which the first and the last have the same image."""
    posts = read_posts(sample).head(6)[["tweet_id", "image_index", "text", "image_path", "source"]]
    posts.loc[5, "image_path"] = posts["image_path"][0]
    posts.loc[1, "text"] = '@aid =1+1, "quoted"\r\nand a second line'
    return read_posts(posts)


@pytest.fixture
def label_path(tmp_path):
    return tmp_path / "labels.csv"


def label_all_tasks(session, label):
    while session.current_task:
        session.submit_label(label)


def count_text_labels(store):
    return store.posts["text_label"].count()


def test_duplicate_images_are_one_task_and_all_get_its_label(posts, label_path):
    session = LabelSession(posts, label_path)
    rows = [task.row for task in session.tasks]
    assert len(rows) == 6 + 5
    assert rows != sorted(rows)
    label_all_tasks(session, "negative")
    table = read_labels(label_path)
    assert table["image_label"].tolist() == table["text_label"].tolist() == ["negative"] * 6
    assert LabelSession(posts, label_path).current_task is None


def test_two_sessions_on_one_file_keep_separate_histories(posts, label_path):
    first_session = LabelSession(posts, label_path)
    second_session = LabelSession(posts, label_path)
    first_task = first_session.current_task
    first_session.submit_label("positive")
    with pytest.raises(LabelError, match="'positive' in another window"):
        second_session.submit_label("neutral")
    first_session.skip_task()
    second_session.submit_label("neutral")
    first_session.undo_action()
    first_session.undo_action()
    assert first_session.current_task == first_task
    table = read_labels(label_path)
    assert set(table["text_label"]) | set(table["image_label"]) == {"neutral", ""}


def test_undo_after_restart_removes_the_latest_labels_in_order(posts, label_path):
    session = LabelSession(posts, label_path, modalities="text")
    tasks = []
    for _ in range(3):
        tasks.append(session.current_task)
        session.submit_label("negative")
    restarted_session = LabelSession(posts, label_path, modalities="text")
    for expected_count in (2, 1):
        restarted_session.undo_action()
        assert restarted_session.current_task == tasks[expected_count]
        assert (read_labels(label_path)["text_label"] != "").sum() == expected_count


def test_undone_label_is_withdrawn_despite_an_older_copy_of_the_file(fake_backbones, posts, path):
    store = extract(posts, path, ["letters"]).store
    label_path = path.with_name("ann.csv")
    session = LabelSession(posts, label_path)
    session.submit_label("positive")
    copy_path = shutil.copy(label_path, path.with_name("copy.csv"))
    for withdraw, expected_count in ((False, 1), (True, 0), (False, 1)):
        assert count_text_labels(add_labels(store, label_path, withdraw=withdraw)) == expected_count
    session.undo_action()
    assert count_text_labels(add_labels(store, label_path, copy_path)) == 0


def test_task_order_is_stable_and_separates_the_modalities_of_a_post(sample, label_path):
    posts = read_posts(sample).drop_duplicates("text")[:45]
    session = LabelSession(posts[:30], label_path)
    larger_session = LabelSession(posts, label_path)
    assert [task for task in larger_session.tasks if task.row < 30] == session.tasks
    rows = []
    for _ in range(40):
        assert session.current_task.row not in rows[-5:]
        rows.append(session.current_task.row)
        session.submit_label("neutral")
    edited_posts = posts.assign(text=posts["text"].replace(posts["text"].iloc[rows[0]], "new"))
    assert LabelSession(edited_posts, label_path).labeled_count == 39


def test_format_1_label_file_can_be_resumed_and_added(fake_backbones, sample, path, label_path):
    label_path = label_path.with_name("labels-1.csv")
    shutil.copy(ROOT / "tests" / "formats" / "labels-1.csv", label_path)
    posts = read_posts(read_posts(sample).head(3)[["tweet_id", "text", "image_path"]])
    store = add_labels(extract(posts, path, ["letters"]).store, label_path)
    assert store.posts["text_label"].fillna("").tolist() == ["negative", "", "positive"]
    label_all_tasks(LabelSession(posts, label_path, modalities="text"), "neutral")
    labels = add_labels(store, label_path).posts["text_label"]
    assert labels.tolist() == ["negative", "neutral", "positive"]
    assert store.ledger["who"].nunique() == 1


def test_suggestions_order_tasks_by_confidence_and_mark_labels_as_assisted(posts, label_path):
    suggestions = posts[["tweet_id", "image_index"]].assign(
        text_prediction="neutral", confidence=[9, 8, 1, 7, 2, 6]
    )
    session = LabelSession(posts, label_path, modalities="text", suggestions=suggestions)
    assert [task.row for task in session.tasks[:2]] == [2, 4]
    assert session.get_suggestion(session.current_task) == "neutral"
    session.submit_label("neutral")
    assert read_labels(label_path)["text_label_origin"].tolist() == ["assisted"]


def test_session_rejects_an_unrelated_table(posts, source):
    with pytest.raises(OutputConflictError, match="another file"):
        LabelSession(posts, source / "posts.csv")


def test_session_files_decide_store_labels_by_majority(fake_backbones, posts, path, tmp_path):
    extract(posts, path, fake_backbones.names)
    label_paths = [tmp_path / f"{name}.csv" for name in "abc"]
    for label_path, label in zip(label_paths, ["positive", "negative", "positive"], strict=True):
        label_all_tasks(LabelSession(posts, label_path), label)
    assert count_text_labels(add_labels(path, *label_paths[:2])) == 0
    store = add_labels(path, *label_paths)
    assert store.posts["image_label"].tolist() == ["positive"] * 6
    assert store.present("colour").all()
    assert fake_backbones.loads == {"colour": 1, "letters": 1}
    # The duplicate image is one observation.
    assert agreement(*label_paths[:2])["rows"].tolist() == [6, 5]
