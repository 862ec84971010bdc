"""`mvcn serve`."""

import os
import re
import sys
import warnings
from contextlib import closing, suppress
from importlib.util import find_spec
from ipaddress import ip_address
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from mvcn_fast._cli import options
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._common.model_options import ModelOptions, refuse_hints
from mvcn_fast._photos.answers import UNKNOWN_RATE, check_unknown_rate

if TYPE_CHECKING:
    from mvcn_fast._web.server.batching import Model

_NEEDED = ("fastapi", "fastapi_offline", "prometheus_client", "python_multipart", "uvicorn")


def serve(
    model: Annotated[str, Argument(help="Any model that `add` takes, or an .onnx file from `export`.")],
    host: Annotated[str, Option(help="The address to listen on. Any but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="The port to listen on. 0 takes a free one.")] = 8614,
    token: Annotated[
        str | None,
        Option(envvar="MVCN_TOKEN", help="A secret that clients must send. Set MVCN_TOKEN, as others can see options."),
    ] = None,
    top_k: Annotated[int, Option("--top-k", "-k", min=1, help="The number of classes to give for each photo.")] = 3,
    unknown_rate: options.UnknownRate = UNKNOWN_RATE,
    allow_host: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="The host name of a proxy in front of the server. Repeat it for several."),
    ] = None,
    threads: Annotated[
        int | None, Option(min=1, help="The most threads that run the model, and the most that decode photos.")
    ] = None,
    access_log: Annotated[bool, Option(help="Write a line of JSON for each request to standard error.")] = True,
    *,
    described: ModelOptions,
    device: options.Device = None,
) -> None:
    """Answer POST /predict with the JSON of `predict`, and pick up MODEL whenever it is saved anew."""
    if missing := [name for name in _NEEDED if find_spec(name) is None]:
        raise MVCNError(f"the server needs {', '.join(missing)}: install the extra, with `pip install '.[serve]'`")
    check_unknown_rate(unknown_rate)
    if not (is_loopback := _is_loopback(host)) and not token:
        raise MVCNError(
            f"other computers could reach {host}, so it needs a token: set MVCN_TOKEN to a long secret, "
            "which clients then send as `Authorization: Bearer TOKEN`"
        )
    if token and not (token.isascii() and token.isprintable() and token == token.strip()):
        raise MVCNError("a token travels in a header, so it must be plain ASCII with no space or line break round it")
    hosts = tuple(map(_host_name, allow_host or ()))
    if hosts and not token:
        warnings.warn("whoever reaches the proxy can use the model: set MVCN_TOKEN to a long secret", stacklevel=1)
    threads = threads and min(threads, os.cpu_count() or 1)
    from mvcn_fast._web.listening import address_of, listener
    from mvcn_fast._web.server.app import Settings, server_for
    from mvcn_fast._web.server.watching import Watched

    settings = Settings(top_k, unknown_rate, token, is_loopback, hosts, threads, access_log)
    with (
        listener(port, host) as listening,
        closing(Watched(Path(model).expanduser(), lambda: _open(model, device, described, threads))) as watched,
        server_for(watched, settings) as server,
    ):
        if cause := watched.current.model.why_no_familiarity:
            print(cause, file=sys.stderr)
        print(f"Serving at {address_of(listening)}")
        print("POST a photo to /predict, or see /docs. Press Ctrl+C to stop.", flush=True)
        with suppress(KeyboardInterrupt):
            server.run([listening])


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _host_name(given: str) -> str:
    if not re.fullmatch(r"[\w-]+(\.[\w-]+)*|\[[\da-f:.]+\]", name := given.lower(), re.ASCII):
        raise MVCNError(
            f"--allow-host takes one name in ASCII, such as shop.example, with no scheme, port or *, not {given!r}"
        )
    return name


def _open(model: str, device: str | None, described: ModelOptions, threads: int | None = None) -> "Model":
    from mvcn_fast._onnx.runtime import OnnxModel, is_onnx

    if is_onnx(model):  # which needs no torch
        refuse_hints(described.hints(), "an ONNX file")
        return OnnxModel(model, device, threads, described.pixel_bits)
    import torch

    from mvcn_fast._web.server.torch_model import TorchModel
    from mvcn_fast.classifier import open_predictor

    if threads:
        torch.set_num_threads(threads)
    return TorchModel(open_predictor(model, device, **described.hints()))  # type: ignore[arg-type]
