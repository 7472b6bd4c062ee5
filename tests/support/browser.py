"""Short ways to drive the dashboard in a browser."""

import re
from contextlib import contextmanager

import pytest

from hardwon.testing import ScriptedModel
from support.project import Project


@contextmanager
def scratch_site(stack, folder, build):
    """Yield what `build` makes of a new project and its scripted model."""
    stack.up()
    with ScriptedModel() as model, pytest.MonkeyPatch.context() as patch:
        project = Project(folder, stack, model.url)
        for name, value in project.env.items():
            patch.setenv(name, value)
        try:
            yield build(project, model)
        finally:
            project.close()


def press(page, name):
    """Press a button once its page's scripts have loaded. Without them, a form is sent by leaving the page."""
    button = page.get_by_role("button", name=name, exact=True)
    button.wait_for()
    page.wait_for_load_state()
    button.click()
    page.mouse.move(0, 0)  # an answered request stays on the page while the pointer is over it


def follow(page, name):
    page.get_by_role("link", name=name).first.click()
    page.wait_for_load_state()


def cancel(page):
    """Cancel the page's run, and wait for the page that follows, which would otherwise interrupt the next `goto`."""
    press(page, "Cancel run")
    page.wait_for_url(re.compile("cancelling=1"))


def listed(page, query):
    page.goto(f"/?{query}")
    return [link.removeprefix("/runs/") for link in hrefs(page.locator("[data-row]"))]


def hrefs(links):
    return links.evaluate_all("links => links.map(link => link.getAttribute('href'))")
