"""What the server and the command turn away."""

from contextlib import closing
from http.client import HTTPConnection

from mvcn_fast._cli import ui as command
from mvcn_fast._web import listening
from mvcn_fast._web.page import uploads


def test_another_host_or_site_is_refused(serve, refused):
    page = serve()
    step = {"entries": [{"action": "name", "name": "pink"}]}
    for headers in (
        {"Host": "other.example"},
        {"Host": "127.0.0.1.other.example"},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
    ):
        for arguments in (("/api/steps", step), ("/api/labels.csv", None)):
            with refused("403"):
                page.fetch(*arguments, headers)
    assert page.overview()["steps"] == []
    page.fetch("/api/steps", step, {"Host": "localhost:9", "Origin": "http://localhost:9"})  # as through a tunnel
    assert b"Teach" in page.fetch("/") and "default-src 'none'" in page.headers["Content-Security-Policy"]


def test_names_lead_to_no_file_outside_the_workspace(serve, refused, tmp_path):
    page = serve()
    page.drop("teach", {"a/../../../x.png": page.png("pink")}, "../y")
    page.drop("teach", {"/x.png/..": page.png("pink", 1), "x.png/y": page.png("pink", 2)}, "../y")
    assert page.photos() == {"../y": ["x.png/y"]}
    page.fetch("/api/drops/step?role=teach&label=..&name=../../x.png", page.png("pink", 3))
    assert page.view("take")["commands"] and [path.name for path in tmp_path.iterdir()] == ["work"]
    for path in ("/../app.py", "/%2e%2e/app.py", "/api/thumbnails/..%2fwork.sqlite", "/api/previews/work.sqlite"):
        with refused("404"):
            page.fetch(path)


def test_a_long_upload_is_refused_before_its_body_is_sent(serve):
    page = serve()
    with closing(HTTPConnection("127.0.0.1", page.port, timeout=30)) as connection:
        connection.putrequest("PUT", "/api/drops/step?role=unsorted&name=a.jpg")
        connection.putheader("Authorization", f"Bearer {page.token}")
        connection.putheader("Content-Length", "50000001")
        connection.endheaders()
        assert connection.getresponse().status == 413


def test_a_chunked_upload_has_the_same_limit(serve):
    page = serve()
    with closing(HTTPConnection("127.0.0.1", page.port, timeout=30)) as connection:
        chunks = iter([bytes(50_000_001)])
        connection.request("PUT", "/api/drops/step?role=unsorted&name=a.jpg", chunks, page.credentials)
        assert connection.getresponse().status == 413


def test_a_drop_learns_the_limits_from_its_list_of_files(serve, refused, monkeypatch):
    page = serve()
    files = [{"path": "a.jpg", "size": 50_000_001}, {"path": "b.jpg", "size": 9}]
    places = page.fetch("/api/drops", {"role": "unsorted", "files": files})["files"]
    assert [place["refusal"] for place in places] == ["larger than the limit of 50 MB", ""]
    monkeypatch.setattr(uploads, "MOST_PHOTOS", 1)
    with refused("a workspace holds up to"):
        page.fetch("/api/drops", {"role": "unsorted", "files": files})


def test_a_malformed_request_is_refused_and_not_stored(serve, refused):
    page = serve()
    for entries in (
        [],
        [3],
        [{"action": "eval"}],
        [{"action": "teach", "name": 1}],
        [{"action": "discard", "photos": ["x"]}],
    ):
        with refused("400"):
            page.fetch("/api/steps", {"entries": entries})
    for arguments in (("/api/steps", [1]), ("/api/views/sort?unknown_rate=x",), ("/api/steps/x", {"undone": True})):
        with refused("400"):
            page.fetch(*arguments)
    assert page.overview()["steps"] == []


def test_the_command_says_what_is_wrong_and_leaves_no_folder(mvcn, models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with listening.listener(0) as taken:
        address, port = taken.getsockname()
        assert address == "127.0.0.1" and "is in use" in mvcn("ui", models / "base", "--port", port, fails=True)
        monkeypatch.setattr(listening, "USUAL_PORT", port)
        assert "does not exist" in mvcn("ui", "missing.pth", fails=True)
    assert "holds something else" in mvcn("ui", models / "base", "--port", 0, "--workspace", models, fails=True)
    monkeypatch.setattr(command, "find_spec", lambda _: None)
    assert "[ui]" in mvcn("ui", models / "base", fails=True)
    assert not list(tmp_path.iterdir())
