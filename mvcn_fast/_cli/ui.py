"""`mvcn ui`."""

import secrets
import threading
import webbrowser
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from typer import Argument, Option

from mvcn_fast._cli import options
from mvcn_fast._cli.output import one_line
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._common.model_options import ModelOptions


def ui(
    model: Annotated[
        str | None, Argument(help="Any model that `add` takes. Leave it out to choose on the page, or to resume.")
    ] = None,
    port: Annotated[
        int | None, Option(min=0, max=65535, help="The page's port. By default 8613, or a free one if that is taken.")
    ] = None,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the page's address.")] = False,
    workspace: Annotated[Path | None, Option(help="Where the work is kept. By default ./MODEL_workspace.")] = None,
    second_backbone: Annotated[str, Option(help="The general model that the page's switch adds.")] = "siglip",
    *,
    described: ModelOptions,
    device: options.Device = None,
) -> None:
    """Teach MODEL in the browser: drop photos, see how it does, correct it, and take it away."""
    if missing := [name for name in ("fastapi", "uvicorn") if find_spec(name) is None]:
        raise MVCNError(f"the page needs {' and '.join(missing)}: install the extra, with `pip install '.[ui]'`")
    from mvcn_fast._web.listening import address_of, listener
    from mvcn_fast._web.page.workspace import Workspace, link_to, usual_workspace

    with listener(port) as listening, ExitStack() as held:
        work = held.enter_context(closing(Workspace(workspace or usual_workspace(model)))) if model else None

        from mvcn_fast._web.page.server import server_for, starting_server
        from mvcn_fast._web.page.source import Source
        from mvcn_fast._web.page.starting import Starts

        source = Source(model or "", device, **asdict(described))
        server = held.enter_context(
            server_for(work, source, second_backbone)
            if work
            else starting_server(Starts(source, workspace), second_backbone, secrets.token_urlsafe(32))
        )
        address = f"{address_of(listening)}/?token={server.token}"
        print(f"The page is at {address}")
        place = work.folder if work else workspace or f"a folder under {Path.cwd()}"
        print(f"Your work is kept in {one_line(place)}. Press Ctrl+C to stop.", flush=True)
        if not no_browser:  # a browser in the terminal would block, and never be answered
            link = link_to(address, work.folder if work else Path(held.enter_context(TemporaryDirectory())))
            threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()
        with suppress(KeyboardInterrupt):
            server.run([listening])
