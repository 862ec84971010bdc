"""`--allow-host`, and the manual's own configuration of nginx, with TLS on loopback."""

import os
import re
import shutil
import socket
import ssl
import subprocess
from pathlib import Path

import httpx
import pytest
import uvicorn

from mvcn_fast._cli import serve as command
from mvcn_fast._web.listening import listener
from mvcn_fast._web.server import app

MANUAL = Path(__file__).parents[2] / "docs/serving.md"
TEMPORARY = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


@pytest.fixture
def behind_nginx(running, until, tmp_path_factory):
    """Puts nginx in front of a client's server, and returns a client of https://shop.example."""
    nginx = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    if not (nginx and shutil.which("openssl")):
        (pytest.fail if os.environ.get("MVCN_REQUIRE_NGINX") == "1" else pytest.skip)("needs nginx and openssl")

    def start(direct):
        folder = tmp_path_factory.mktemp("nginx")
        signing = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=shop.example"
        signing += " -addext subjectAltName=IP:127.0.0.1 -keyout shop.example.key -out shop.example.crt"
        subprocess.run(signing.split(), cwd=folder, check=True, capture_output=True)
        with listener(0) as free:
            port = free.getsockname()[1]
        site = re.search(r"^server \{.*?^\}", MANUAL.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)[0]
        site, count = re.subn(r"listen \d+", f"listen 127.0.0.1:{port}", site)
        assert count == 1 and "127.0.0.1:8614" in site
        site = site.replace("127.0.0.1:8614", f"127.0.0.1:{direct.base_url.port}")
        paths = "".join(f"{name}_temp_path {name}; " for name in TEMPORARY)
        (configuration := folder / "nginx.conf").write_text(
            f"daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {paths} {site} }}"
        )
        process = running.enter_context(subprocess.Popen([nginx, "-p", folder, "-e", "stderr", "-c", configuration]))
        running.callback(process.terminate)

        def is_up():
            assert process.poll() is None
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        until(is_up)
        trust = ssl.create_default_context(cafile=folder / "shop.example.crt")
        options = {"headers": {"Host": f"shop.example:{port}"}, "verify": trust, "trust_env": False, "timeout": 60}
        return running.enter_context(httpx.Client(base_url=f"https://127.0.0.1:{port}", **options))

    return start


def test_behind_nginx(serve, behind_nginx, capsys):
    refused = behind_nginx(serve()).post("/predict", content=b"1")
    assert refused.status_code == 403 and "--allow-host" in refused.json()["error"]

    client = behind_nginx(direct := serve(allowed_hosts=("shop.example",), token="secret"))
    assert client.post("/predict", content=b"1").status_code == 401 and client.get("/health").is_success
    client.headers["Authorization"] = direct.headers["Authorization"] = "Bearer secret"
    wanted = direct.post("/predict", content=b"1")
    from_the_docs_page = {"Origin": f"https://{client.headers['Host']}", "Sec-Fetch-Site": "same-origin"}
    for request in (
        {"content": b"1"},
        {"content": iter([b" " * 2_000_000, b"1"])},  # over nginx's own limit
        {"content": b"1", "headers": from_the_docs_page},
    ):
        found = client.post("/predict", **request).raise_for_status()
        assert (found.json(), found.headers["X-Model-Version"]) == (wanted.json(), wanted.headers["X-Model-Version"])
    for foreign in ({"Host": "other.example"}, {"Origin": "https://other.example"}):
        assert client.post("/predict", content=b"1", headers=foreign).status_code == 403
    assert '"forwarded_for": "127.0.0.1"' in capsys.readouterr().err


def test_only_the_very_name_is_allowed(serve):
    client = serve(allowed_hosts=("shop.example",))
    names = {"shop.example": 200, "Shop.Example:8443": 200, "shop.example.other.example": 403, "a.shop.example": 403}
    for name, status in names.items():
        for headers in ({"Host": name}, {"Origin": f"https://{name}"}):
            assert client.get("/model", headers=headers).status_code == status


def test_the_option_takes_plain_names_and_warns_without_a_token(mvcn, held, monkeypatch):
    given, warned, real = [], [], app.server_for
    monkeypatch.delenv("MVCN_TOKEN", raising=False)
    monkeypatch.setattr(command, "_open", lambda *_: held)
    monkeypatch.setattr(app, "server_for", lambda watched, settings: given.append(settings) or real(watched, settings))
    monkeypatch.setattr(uvicorn.Server, "run", lambda *_: None)
    monkeypatch.setattr("warnings.warn", lambda message, *_, **__: warned.append(str(message)))
    for name in ("https://shop.example", "shop.example:443", "*", "a,b", ""):
        assert "--allow-host" in mvcn("serve", "model", "--port", 0, "--allow-host", name, fails=True)
    mvcn("serve", "model", "--port", 0, "--allow-host", "Shop.Example", "--allow-host", "[fd00::1]")
    assert "MVCN_TOKEN" in warned[0] and given[0].allowed_hosts == ("shop.example", "[fd00::1]")
