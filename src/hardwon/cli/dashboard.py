"""The `ui` command, which serves the dashboard."""

from __future__ import annotations

from typing import Annotated

from typer import Option

from hardwon.cli.options import Json
from hardwon.cli.output import note, reserve_stdout, say, say_json
from hardwon.errors import UsageError


def ui(
    port: Annotated[
        int | None,
        Option(metavar="N", min=0, max=65535, help="0 takes any free port.  [default: 8321, or any if that is taken]"),
    ] = None,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Where to listen. Beyond loopback, visitors need a token.")
    ] = "127.0.0.1",
    temporal_ui: Annotated[
        str | None, Option(metavar="URL", help="Temporal's web UI, if Temporal is not the local one.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Serve the dashboard."""
    from hardwon.cli.session import open_services, wait_for
    from hardwon.ui import run_search, server
    from hardwon.ui.app import create_app
    from hardwon.ui.guard import TOKEN_VARIABLE, choose_token
    from hardwon.ui.site import Site

    services = open_services()
    if temporal_ui and not temporal_ui.startswith(("http://", "https://")):
        raise UsageError("--temporal-ui takes an address that starts with http:// or https://.")
    listener, given = server.listen(host, port), services.settings.env.get(TOKEN_VARIABLE)
    token = choose_token(listener, given)
    sites: list[Site] = []

    async def work() -> None:
        await services.start()
        sites.append(site := Site(services, temporal_ui))
        app = create_app(site, token)
        if site.graph:
            await run_search.warm_up(site.graph)
        note(f"The dashboard of the project {services.settings.project}. Ctrl-C stops it.")
        url = server.address(listener) + (f"?token={token}" if token and not given else "")
        if as_json:
            say_json({"url": url})
        else:
            say(url)
        reserve_stdout()
        await server.serve(app, listener)

    def interrupt_message() -> str:
        paused = [execution for site in sites for execution in site.actions.serving()]
        return "\n".join(["Stopped.", *(f"Paused. Go on with: hardwon resume {execution}" for execution in paused)])

    wait_for(work(), interrupt_message=interrupt_message)
