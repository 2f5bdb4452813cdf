"""`collect` on an export whose image URLs point to a loopback server."""

import io

import pytest
from helpers import run_mmsa
from PIL import Image
from servers import Response

from featurestore import ArgumentError, collect, read_posts, remove_posts

LOOPBACK = ["127.0.0.1"]
TEXT_WITH_CONTACTS = "ask @ann, ann@example.org or +63 916 555 0112"


@pytest.fixture(autouse=True)
def image_routes(server):
    image_file = io.BytesIO()
    Image.new("RGB", (9, 9)).save(image_file, "JPEG")
    server.routes["/1.jpg"] = server.routes["/2.jpg"] = Response(image_file.getvalue())


@pytest.fixture
def export_path(tmp_path):
    return tmp_path / "export.csv"


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


def test_rerun_downloads_only_failed_urls(server, export_path, output_directory, tmp_path):
    export_path.write_text(
        "id,text,image_url,image_label,username\n"
        f"../../1,a,{server.url}/1.jpg,positive,someone\n"
        f"../../1,a,{server.url}/2.jpg,negative,someone\n"
        f"2,b,{server.url}/3.jpg,,someone\n"
        "3,c,,,someone\n"
    )
    collect(export_path, output_directory, allow_hosts=LOOPBACK)
    posts = read_posts(output_directory)
    assert posts["image_index"].tolist() == [0, 1, -1, -1]
    assert posts["image_label"][:2].tolist() == ["positive", "negative"]
    assert "username" not in posts

    server.routes["/3.jpg"] = server.routes["/1.jpg"]
    collect(export_path, output_directory, allow_hosts=LOOPBACK)
    assert len(list(tmp_path.rglob("*.jpg"))) == len(list(output_directory.glob("images/*"))) == 3
    assert len(server.requests) == 4


def test_only_allowed_columns_are_kept(server, export_path, output_directory):
    export_path.write_text(
        "id,words,photos,name,location,profile,need,sentiment,date\n"
        f"1,@ann.example.org see https://t.co/ann,{server.url}/1.jpg,"
        "Ann,Annville,x.com/ann,food,negative,1/2/2024\n"
    )
    options = ["--keep-column", "need", "--column", "text=words", "--day-first"]
    result = run_mmsa(
        "collect", export_path, "--out", output_directory, "--allow-host", *LOOPBACK, *options
    )
    assert "name, location, profile" in result.stdout
    assert "--keep-column" in result.stdout
    assert "ann" not in (output_directory / "posts.jsonl").read_text().lower()
    post = read_posts(output_directory).iloc[0]
    values = post[["text", "need", "label", "created_at", "image_index"]].tolist()
    assert values == ["@user see", "food", "negative", "2024-02-01T00:00:00Z", 0]


def test_unknown_keep_column_is_rejected(server, export_path, output_directory):
    export_path.write_text(f"id,text,image_url\n1,a,{server.url}/1.jpg\n")
    with pytest.raises(ArgumentError, match="`keep_columns` names 'need'"):
        collect(export_path, output_directory, keep_columns="need", allow_hosts=LOOPBACK)


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [([], "ask @user, [e-mail] or [phone]"), (["--contacts"], TEXT_WITH_CONTACTS)],
)
def test_contacts_are_kept_only_on_request(
    server, export_path, output_directory, options, expected_text
):
    export_path.write_text(
        f'id,text,username,image_url\n1,"{TEXT_WITH_CONTACTS}",bob,{server.url}/1.jpg\n'
    )
    run_mmsa("collect", export_path, "--out", output_directory, "--allow-host", *LOOPBACK, *options)
    posts = read_posts(output_directory)
    assert posts["text"].tolist() == [expected_text]
    assert "username" not in posts


def test_removed_post_is_not_downloaded_again(server, export_path, output_directory):
    export_path.write_text(
        f"id,text,image_url\n1,post 1,{server.url}/1.jpg\n2,post 2,{server.url}/2.jpg\n"
    )
    collect(export_path, output_directory, allow_hosts=LOOPBACK)
    remove_posts(output_directory, ["2"])
    server.requests.clear()
    assert collect(export_path, output_directory, allow_hosts=LOOPBACK).post_count == 1
    assert server.requests == []
    assert len(list(output_directory.glob("images/*"))) == 1
    assert "post 2" not in (output_directory / "posts.jsonl").read_text()
