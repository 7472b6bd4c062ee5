"""Tools for testing chains without a model provider. The fixtures are in `hardwon.pytest_plugin`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from hardwon.testing.model import Reply, Request, Script, ScriptedModel, call, calls, error, say

if TYPE_CHECKING:
    from hardwon.testing.project import OfflineProject

__all__ = ["OfflineProject", "Reply", "Request", "Script", "ScriptedModel", "call", "calls", "error", "say"]


def __getattr__(name: str) -> Any:
    """Import `OfflineProject` on first use, as the scripted model alone needs only the standard library."""
    if name != "OfflineProject":
        raise AttributeError(f"module 'hardwon.testing' has no attribute {name!r}")
    from hardwon.testing.project import OfflineProject

    return OfflineProject
