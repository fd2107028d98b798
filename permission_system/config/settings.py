"""The user's own `settings.json`. A project never supplies one."""

from typing import Any

import jsonc
from pydantic import ConfigDict, Field, ValidationError

from permission_hookspecs import WireModel
from permission_system import config
from permission_system.errors import PermissionSystemError


class SettingsError(PermissionSystemError):
    """`settings.json` cannot be read. The message names the file and the fault."""


class Settings(WireModel):
    """The options in the user's `settings.json`. Get them as `system.settings`.

    `plugins` has a section for each plugin, by the plugin's name.
    """

    model_config = ConfigDict(extra="forbid")

    audit_days: int = Field(default=30, ge=1)
    hook_idle_ms: int = Field(default=1_800_000, ge=1)
    plugin_timeout_ms: int = Field(default=10_000, ge=1)
    inbox_url: str = Field(default="http://127.0.0.1:8477", pattern=r"^https?://[^\s@?#]+$")
    plugins: dict[str, dict[str, Any]] = Field(default_factory=dict)

    def inbox_link(self, ref: str | None = None) -> str:
        """Return the address of the inbox page, or of the prompt `ref` on it. The address contains no token."""
        return self.inbox_url.rstrip("/") + (f"/#prompt={ref}" if ref else "/")


def load_settings() -> Settings:
    path = config.settings_file()
    try:
        return Settings.model_validate(jsonc.loads(path.read_text("utf-8-sig").strip() or "{}"))
    except FileNotFoundError:
        return Settings()
    except ValidationError as error:
        problems = (": ".join([".".join(map(str, each["loc"])) or "top level", each["msg"]]) for each in error.errors())
        raise SettingsError(f"{path}: {'; '.join(problems)}") from None
    except (ValueError, OSError) as error:
        raise SettingsError(f"{path}: {error}") from None
