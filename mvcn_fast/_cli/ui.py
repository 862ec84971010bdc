"""`mvcn ui`."""

import re
import threading
import webbrowser
from contextlib import closing, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Option

from mvcn_fast._cli import options
from mvcn_fast._cli.output import one_line
from mvcn_fast._errors import MVCNError


def ui(
    model: options.Model,
    port: Annotated[
        int | None, Option(min=0, max=65535, help="By default 8613, or a free one if that is taken.")
    ] = None,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the page's address.")] = False,
    workspace: Annotated[Path | None, Option(help="Where the work is kept. By default ./MODEL_workspace.")] = None,
    second_backbone: Annotated[str, Option(help="The one that the page's switch adds.")] = "facebook/dinov2-small",
    arch: options.Arch = None,
    labels: options.Labels = None,
    size: options.Size = None,
    mean: options.Mean = None,
    std: options.Std = None,
    trust_pickle: options.TrustPickle = False,
    device: options.Device = None,
) -> None:
    """Teach MODEL in the browser: drop photos, see how it does, correct it, and take it away."""
    if missing := [name for name in ("fastapi", "uvicorn") if find_spec(name) is None]:
        raise MVCNError(f"the page needs {' and '.join(missing)}: install the extra, with `pip install '.[ui]'`")
    from mvcn_fast._ui.listening import address_of, listener
    from mvcn_fast._ui.workspace import Workspace

    name = re.sub(r"\W+", "_", Path(model).resolve().name).strip("_")
    with listener(port) as listening, closing(Workspace(workspace or Path(f"{name}_workspace"))) as work:
        from mvcn_fast._ui.server import server_for
        from mvcn_fast._ui.source import Source

        with server_for(
            work, Source(model, arch, labels, size, trust_pickle, device, mean, std), second_backbone
        ) as server:
            address = f"{address_of(listening)}/?token={work.token()}"
            print(f"The page is at {address}")
            print(f"Your work is kept in {one_line(work.folder)}. Press Ctrl+C to stop.", flush=True)
            if not no_browser:  # a browser in the terminal would block, and never be answered
                threading.Thread(target=webbrowser.open, args=[work.link_to(address)], daemon=True).start()
            with suppress(KeyboardInterrupt):
                server.run([listening])
