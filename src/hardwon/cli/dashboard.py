"""ui."""

from __future__ import annotations

from hardwon.cli.output import note, reserve_stdout, say
from hardwon.cli.session import open_services, wait_for
from hardwon.errors import UsageError
from hardwon.ui import run_search, server
from hardwon.ui.app import create_app
from hardwon.ui.guard import TOKEN_VARIABLE, choose_token
from hardwon.ui.site import Site


def serve(host: str, port: int | None, temporal_ui: str | None) -> None:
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
        say(server.address(listener) + (f"?token={token}" if token and not given else ""))
        reserve_stdout()
        await server.serve(app, listener)

    def farewell() -> str:
        paused = [execution for site in sites for execution in site.steering.serving()]
        return "\n".join(["Stopped.", *(f"Paused. Go on with: hardwon resume {execution}" for execution in paused)])

    wait_for(work(), farewell=farewell)
