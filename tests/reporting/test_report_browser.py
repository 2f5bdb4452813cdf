"""The brief in a browser, compared with counts that pandas computes from the same predictions."""

import random
import re
from urllib.parse import urlencode

import numpy as np
import pandas as pd
import pytest
from axe_playwright_python.sync_playwright import Axe
from helpers import ROOT, generate_predictions
from playwright.sync_api import expect

from mmsa_utils import report, timeline

pytestmark = pytest.mark.browser
HTML_INJECTION = (
    "</script><script>window.injected=1</script><img src=x onerror='window.injected=1'> {{ x }}"
)
CLASSES = ["negative", "neutral", "positive"]
FACETS = ["event", "disaster_type", "prediction", "category", "needs", "places", "language"]


@pytest.fixture(scope="module")
def predictions():
    return generate_predictions(1500)


@pytest.fixture
def open_brief(page, tmp_path):
    """Yield a function that writes a brief and loads it. A script error fails the test."""
    errors = []
    page.on("pageerror", lambda error: errors.append(error))

    def load_brief(predictions, **options):
        page.goto(report(predictions, tmp_path / "brief.html", **options).as_uri())
        expect(page.locator("#summary")).to_contain_text("post")

    yield load_brief
    assert errors == []


def parse_integers(text):
    return [int(digits.replace(",", "")) for digits in re.findall(r"\d[\d,]*", text)]


def read_table_rows(page, section_id):
    toggle = page.locator(f"#{section_id} details:not([open]) summary")
    if toggle.count():
        toggle.click()
    script = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    return page.locator(f"#{section_id} tbody tr").evaluate_all(script)


def explode_column(posts, column):
    values = posts[column].dropna().str.split(";").explode()
    return values[values != ""]


def select_posts(posts, state):
    """Return the posts that `state` selects, and the number excluded as off-topic."""
    times = pd.to_datetime(posts["created_at"]).dt.tz_convert(state["zone"]).dt.tz_localize(None)
    posts = posts.assign(day=times.dt.normalize(), urgent=posts["urgency"] >= 0.5)
    for facet in state.keys() & FACETS:
        values = explode_column(posts, facet)
        posts = posts.loc[values.index[values == state[facet]]]
    posts = posts[posts["text"].str.contains(state.get("words", ""), case=False)]
    if "from" in state:
        posts = posts[posts["day"] >= state["from"]]
    if "to" in state:
        posts = posts[posts["day"] <= state["to"]]
    if "urgent" in state:
        posts = posts[posts["urgent"]]
    selected_posts = posts[~(posts["relevance"] < 0.4) | ("off_topic" in state)]
    return selected_posts, len(posts) - len(selected_posts)


def split_by_day(posts):
    days = posts["day"].dropna()
    if days.empty:
        return []
    return [posts[posts["day"] == day] for day in pd.date_range(days.min(), days.max())]


def generate_state(rng, posts):
    options = {facet: sorted(set(explode_column(posts, facet)))[:6] for facet in FACETS}
    options |= {"words": ["Boat", "road"], "urgent": ["yes"], "off_topic": ["yes"]}
    options |= {"from": ["2024-03-07", "2024-03-10"], "to": ["2024-03-10", "2024-03-13"]}
    keys = rng.sample(sorted(options), rng.randint(0, 4))
    state = {key: rng.choice(options[key]) for key in keys}
    zone = rng.choice(["UTC", "Asia/Katmandu", "America/New_York"])
    return state | {"period": "day", "zone": zone}


def assert_class_fractions(cells, posts):
    if posts["prediction"].notna().any():
        fractions = posts["prediction"].value_counts(normalize=True).reindex(CLASSES, fill_value=0)
        percentages = [parse_integers(cell)[0] for cell in cells]
        assert percentages == pytest.approx(100 * fractions.to_numpy(), abs=0.501)


def assert_summary(page, posts, off_topic_count):
    summary = page.inner_text("#summary")
    assert parse_integers(summary)[0] == len(posts)
    undated_count = posts["day"].isna().sum()
    for phrase, count in (("off topic", off_topic_count), ("totals only", undated_count)):
        assert (f"{phrase}: {count:,}." in summary) == (count > 0)


def assert_post_list(page, posts):
    distinct_count = posts["text"].nunique()
    status = page.inner_text("#list-status")
    assert parse_integers(status) == [min(8, distinct_count), distinct_count]
    top_posts = posts.sort_values("urgency", ascending=False).drop_duplicates("text").head(8)
    cards = page.locator(".card .muted").all_inner_texts()
    for card, post in zip(cards, top_posts.dropna(subset="urgency").itertuples(), strict=False):
        assert f"urgency {round(100 * post.urgency)}%" in card
        group_size = (posts["text"] == post.text).sum()
        assert (f"posted {group_size} times" in card) == (group_size > 1)


def assert_findings(page, posts):
    findings = page.inner_text("#findings")
    assert f"in danger: {posts['urgent'].sum():,} post" in findings
    unread_count = posts["unread"].count()
    assert (f"read: {unread_count} post" in findings) == (unread_count > 0)
    for facet in ("needs", "places"):
        expected_counts = explode_column(posts, facet).value_counts()
        sentence = re.search(f"{facet} most named:.*", findings, re.IGNORECASE)[0]
        items = re.findall(r"([\w ]+) \((\d+)\)", sentence)
        assert [int(count) for _, count in items] == expected_counts.head(5).tolist()
        assert all(expected_counts[name.strip()] == int(count) for name, count in items)
    days = split_by_day(posts)
    if len(days) > 1:
        pattern = rf"Latest day .*: {len(days[-1])} posts?, against {len(days[-2])} in"
        assert re.search(pattern, findings)


def assert_charts(page, posts):
    days = split_by_day(posts)
    volumes = [parse_integers(" ".join(row[1:])) for row in read_table_rows(page, "volume")]
    assert volumes == [[len(day), day["urgent"].sum()] for day in days]
    assert_class_fractions(page.locator(".tile b").all_inner_texts(), posts)
    for row, day in zip(read_table_rows(page, "fractions"), days, strict=True):
        assert_class_fractions(row[1:], day)
    for facet in ("category", "needs"):
        text = "".join(page.locator(f"#{facet} .totals").all_inner_texts()).lower()
        totals = {name: int(count) for name, count in re.findall(r"(\w+) (\d+)", text)}
        assert totals == explode_column(posts, facet).value_counts().to_dict()
        expected_rows = [
            [(explode_column(day, facet) == name).sum() for name in totals]
            for day in days
            if totals
        ]
        assert [list(map(int, row[1:])) for row in read_table_rows(page, facet)] == expected_rows


def assert_facet_tables(page, posts):
    needs = [name.lower() for name in page.locator("#places thead th").all_inner_texts()[3:]]
    for facet in ("places", "disaster_type", "event"):
        values = explode_column(posts, facet)
        rows = read_table_rows(page, facet)
        counts = [parse_integers(row[1])[0] for row in rows]
        assert counts == values.value_counts().head(15).tolist()
        is_truncated = values.nunique() > 15
        assert (f"of {values.nunique()}." in page.inner_text(f"#{facet}")) == is_truncated
        for name, _, *cells in rows:
            group = posts.loc[values.index[values == name]]
            if facet == "places":
                need_counts = [(explode_column(group, "needs") == need).sum() for need in needs]
                assert list(map(int, cells)) == [group["urgent"].sum(), *need_counts]
            else:
                assert_class_fractions(cells, group)


def assert_page_matches(page, predictions, state):
    posts, off_topic_count = select_posts(predictions, state)
    assert_summary(page, posts, off_topic_count)
    assert_post_list(page, posts)
    if posts.empty:
        assert page.inner_text("#findings") == "No post matches this selection."
        return
    assert_findings(page, posts)
    assert_charts(page, posts)
    assert_facet_tables(page, posts)


def test_all_counts_match_pandas_for_random_filters(page, open_brief, predictions):
    open_brief(predictions)
    rng = random.Random(0)
    for _ in range(30):
        state = generate_state(rng, predictions)
        page.evaluate(
            "hash => new Promise(resolve => { onhashchange = resolve; location.hash = hash })",
            urlencode(state | {"nonce": rng.random()}),
        )
        assert_page_matches(page, predictions, state)


def test_controls_history_download_print_and_keyboard(page, open_brief, predictions):
    open_brief(predictions)
    page.click("#filters summary")
    state = {"period": "day", "zone": "Asia/Manila", "needs": "water", "event": "river"}
    for key, value in state.items():
        page.select_option(f"[name={key}]", value)
    assert_page_matches(page, predictions, state)

    page.go_back()
    del state["event"]
    expect(page.locator("[name=event]")).to_have_value("")
    page.reload()
    assert_page_matches(page, predictions, state)

    with page.expect_download() as download:
        page.click("#download")
    exported_posts = pd.read_csv(download.value.path(), dtype=str)
    assert set(exported_posts["tweet_id"]) == set(select_posts(predictions, state)[0]["tweet_id"])
    assert len(re.findall(rb"/Type /Page\b", page.pdf(format="A4"))) <= 2

    page.locator("#volume svg").press("Home")
    period_name, count, _ = read_table_rows(page, "volume")[0]
    assert page.inner_text("#volume .readout").startswith(f"{period_name}: posts per day {count},")
    page.locator("#volume svg").press("Enter")
    assert parse_integers(page.inner_text("#summary"))[0] == int(count)


@pytest.mark.parametrize("is_corrected", [False, True])
def test_intervals_equal_those_of_timeline(page, open_brief, predictions, is_corrected):
    y_true = np.where(np.arange(len(predictions)) % 4, predictions["prediction"], "negative")
    labels = predictions[["tweet_id"]].assign(label=y_true).head(200) if is_corrected else None
    open_brief(predictions, labels=labels, time_zone="Asia/Manila")
    cells = [cell for row in read_table_rows(page, "fractions") for cell in row[1:]]
    actual = np.array([parse_integers(cell) for cell in cells if cell != "no posts"])
    table = timeline(predictions, labels=labels, time_zone="Asia/Manila")
    assert actual == pytest.approx(100 * table[["share", "low", "high"]].to_numpy(), abs=0.52)


@pytest.mark.parametrize(
    ("negative_count", "repost_count", "expected_phrase"),
    [(24, 1, "no clear change from"), (45, 1, "rose from"), (45, 25, "no clear change from")],
)
def test_change_is_reported_only_if_significant(
    page, open_brief, negative_count, repost_count, expected_phrase
):
    is_negative = np.concatenate([np.arange(60) < 20, np.arange(60) < negative_count])
    texts = [f"post {index}" for index in range(120)]
    texts[60 : 60 + repost_count] = ["repost"] * repost_count
    columns = {
        "tweet_id": range(120),
        "prediction": np.where(is_negative, "negative", "neutral"),
        "text": texts,
        "created_at": np.repeat(["2024-03-01", "2024-03-02"], 60),
    }
    open_brief(pd.DataFrame(columns))
    assert f"{expected_phrase} 33%" in page.inner_text("#findings")


@pytest.mark.parametrize("width", [1280, 360])
def test_markup_and_unusual_scripts_render_as_text_without_overflow(
    page, open_brief, predictions, width
):
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    page.set_viewport_size({"width": width, "height": 800})
    posts = predictions.assign(prediction=[f"class_{row % 8}" for row in predictions.index])
    texts = [
        HTML_INJECTION,
        "ساعدونا في الكويت!",
        "=Ask @maria on +63 916 604 9812, 2024-03-01",
        "z" + "\u0336\u0351" * 200,
    ]
    posts.loc[:3, ["text", "urgency", "relevance"]] = [
        [text, 1 - index / 1e6, 1] for index, text in enumerate(texts)
    ]
    posts.loc[0, ["event", "places", "image_path"]] = HTML_INJECTION, HTML_INJECTION, "missing.jpg"
    open_brief(posts, title=HTML_INJECTION)
    cards = page.locator(".card .text")
    assert page.inner_text("h1") == HTML_INJECTION
    assert cards.all_inner_texts()[:3] == [*texts[:2], "=Ask @user on [phone], 2024-03-01"]
    assert cards.nth(1).evaluate("text => getComputedStyle(text).direction") == "rtl"
    assert "picture not found" in page.inner_text(".card")
    assert page.get_attribute(".card a", "href").endswith(posts["tweet_id"][0])
    page.click("#filters summary")
    read_table_rows(page, "fractions")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    violations = Axe().run(page).response["violations"]
    assert [item["id"] for item in violations if item["impact"] in ("serious", "critical")] == []
    assert page.evaluate("window.injected") is None
    assert all(url.startswith(("file:", "data:")) for url in urls)


def test_brief_without_times_omits_only_the_charts(page, open_brief, predictions):
    open_brief(predictions.assign(created_at=None, tweet_id=range(len(predictions))))
    assert page.locator("svg").count() == 0
    assert page.locator(".card").count() == 8
    assert len(read_table_rows(page, "places")) == 15


def test_brief_renders_format_1_predictions(page, open_brief):
    open_brief(ROOT / "tests" / "formats" / "predictions-1.csv")
    assert "urgency was not judged" in page.inner_text("#list-status")
    assert page.locator(".tile").count() == 3


def test_large_brief_is_compressed_and_loads(page, open_brief, predictions, tmp_path, monkeypatch):
    monkeypatch.setattr("mmsa_utils.reporting.page._MAX_DATA_BYTES", 400_000)
    open_brief(predictions)
    assert predictions["text"][0] not in (tmp_path / "brief.html").read_text("utf-8")
    on_topic_count = (~(predictions["relevance"] < 0.4)).sum()
    assert parse_integers(page.inner_text("#summary"))[0] == on_topic_count


@pytest.mark.parametrize("contacts", [False, True])
def test_contacts_option_shows_banner_and_unblur_control(page, open_brief, sample, contacts):
    text = "ring 0916 555 0112"
    posts = pd.DataFrame({"tweet_id": [1], "prediction": "negative", "text": text})
    posts = posts.assign(image_path=str(next(sample.glob("images/*"))), sensitive="yes")
    open_brief(posts, contacts=contacts)
    assert page.is_visible("header #contacts") == contacts
    assert page.inner_text(".card .text") == (text if contacts else "ring [phone]")
    expect(page.locator(".card img")).to_have_css("filter", "blur(12px)")
    assert page.is_visible("[name=unblur]") == contacts
    if contacts:
        page.check("[name=unblur]")
        expect(page.locator(".card img")).to_have_css("filter", "none")
