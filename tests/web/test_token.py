"""Only the workspace's owner gets in."""

import os
import stat
import threading
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

import httpx
import pytest

from mvcn_fast._cli import ui as command
from mvcn_fast._web.page.server import Server


def test_nothing_is_read_or_changed_without_the_token(serve):
    page = serve()
    page.add("teach", "pink", [0])
    photo = page.view("teach")["classes"][0]["photos"][0]["id"]
    for headers in ({}, {"Authorization": "Bearer"}, {"Authorization": f"Bearer {page.token[:-1]}"}):
        with httpx.Client(base_url=page.address, headers=headers, trust_env=False) as stranger:
            for path in ("/", "/?token=", "/?token=é", "/api/status", "/api/labels.csv", f"/api/previews/{photo}"):
                assert stranger.get(path).status_code == 401
            assert stranger.post("/api/save", json={"folder": "taken"}).status_code == 401
            assert not stranger.cookies
    assert not Path("taken").exists()


def test_the_address_sets_a_cookie_that_outlives_a_restart(serve):
    page = serve()
    with httpx.Client(base_url=page.address, follow_redirects=True, trust_env=False) as tab:
        opened = tab.get("/", params={"token": page.token})
        assert "Teach" in opened.text and page.token not in str(opened.url)
        assert "HttpOnly" in opened.history[0].headers["set-cookie"]
        serve(port=page.port)  # even of a workspace that is still empty
        assert tab.get("/api/status").status_code == 200


def test_a_client_that_sends_all_before_it_reads_sees_the_refusal(serve, refused):
    with refused("413"):
        serve().fetch("/api/drops/step?role=unsorted&name=a.jpg", bytes(50_000_001))


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_other_users_see_neither_the_workspace_nor_the_token(mvcn, models, tmp_path, monkeypatch):
    (work := tmp_path / "work").mkdir(0o755)
    opened, has_opened = [], threading.Event()
    monkeypatch.setattr(command.webbrowser, "open", lambda link: (opened.append(link), has_opened.set()))
    monkeypatch.setattr(Server, "run", lambda *_: has_opened.wait(30))
    address = (
        mvcn("ui", models / "base", "--port", 0, "--workspace", work, "--second-backbone", models / "second")
        .splitlines()[0]
        .split()[-1]
    )
    token, link = (work / "token").read_text(), Path(url2pathname(urlparse(opened[0]).path))
    assert len(token) > 40 and address.endswith(f"/?token={token}")
    assert token not in opened[0] and address in link.read_text()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (work, work / "token", link)] == [0o700, 0o600, 0o600]
