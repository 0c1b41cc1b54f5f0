"""Migrates a workspace of release 0.1.0 when the server starts. Release 0.2.0 needs no migration.

Release 0.1.0 stored state per upload, and later releases store it per sheet. The migration only
adds what is missing, so it can run at every start, also on a workspace that both releases used.
"""

import re
from contextlib import suppress

from blastwise.errors import BlastwiseError
from blastwise.web.controls import CONTROLS
from blastwise.web.forms import get_model_state_name
from blastwise.web.receptors import ReceptorGrid
from blastwise.web.workspace import Entry, Workspace

_LEGACY_FLAG = re.compile(rf"(?<= )-{{2}}({'|'.join(CONTROLS).replace('_', '-')})(?![\w-])")


def migrate_workspace(workspace: Workspace) -> None:
    """Add the current form of all state that release 0.1.0 stored. Damaged entries are skipped."""
    models = workspace.list_entries("models")
    fitted_uploads = {entry["upload"] for entry in models.values() if entry["upload"]}
    for upload in workspace.list_uploads("records").keys() | fitted_uploads:
        config_keys = [entry["reading"] for entry in models.values() if entry["upload"] == upload]
        with suppress(BlastwiseError):
            _migrate_upload(workspace, upload, config_keys)
    for key, entry in models.items():
        with suppress(BlastwiseError):
            _add_fit_form(workspace, key, entry)
            _migrate_receptor_list(workspace, key, entry)
            for name in _list_tool_states(workspace, key):
                _save_tool_state(workspace, key, name, workspace.load_state(key, name))


def _list_tool_states(workspace: Workspace, key: str) -> list[str]:
    names = (path.stem for path in workspace.get_directory("last-used", key).glob("*.json"))
    return [
        name
        for name in names
        if name.startswith(("plan-", "check")) and workspace.load_state(key, name)
    ]


def _migrate_upload(workspace: Workspace, upload: str, fitted_config_keys: list[str]) -> None:
    """Copy an upload's state to each sheet that was last read or was fitted."""
    fit_form = workspace.load_state(upload, "fit")
    for config_key in (workspace.get_latest_config_key(upload), *fitted_config_keys):
        sheet_key = workspace.get_sheet_key(config_key)
        for name, content in (("reading", config_key), ("fit", fit_form)):
            if not workspace.load_state(sheet_key, name):
                workspace.save_state(sheet_key, name, content)
        for name in _list_tool_states(workspace, upload):
            current = workspace.load_state(sheet_key, name) or {}
            _save_tool_state(
                workspace, sheet_key, name, workspace.load_state(upload, name) | current
            )


def _save_tool_state(workspace: Workspace, key: str, name: str, values: dict[str, str]) -> None:
    """Save a tool's values, with a permit's name in place of its upload key."""
    if values.get("rule") in workspace.list_uploads("permit"):
        values = values | {"rule": workspace.get_upload_paths(values["rule"])[0].name}
    workspace.save_state(key, name, values)


def _add_fit_form(workspace: Workspace, key: str, entry: Entry) -> None:
    """Give a model the values of its fit form: the upload's last ones, if the target matches."""
    if "form" in entry or not entry["upload"]:
        return
    model = workspace.load_model(key)
    form = workspace.load_state(entry["upload"], "fit") or {}
    if form.get("target") != model.target:
        form = {"seed": model.evidence.seed}
    workspace.save_entry("models", key, entry | {"form": form})


def _migrate_receptor_list(workspace: Workspace, key: str, entry: Entry) -> None:
    """Replace the key of a ``receptors`` entry in a model's tool state with the grid itself."""
    state_key = workspace.get_sheet_key(entry["reading"]) if entry["reading"] else key
    for name in _list_tool_states(workspace, state_key):
        values = workspace.load_state(state_key, name)
        if "table" in values or not values.get("receptors"):
            continue
        model = workspace.load_model(key)
        if name == get_model_state_name(model):
            rows = workspace.load_entry("receptors", values["receptors"])
            grid = ReceptorGrid.from_roles(rows, model.units)
            workspace.save_state(state_key, name, values | {"table": grid.to_json()})


def replace_legacy_flags(text: str) -> str:
    """Return ``text`` with a control's label in place of each command-line flag.

    The notes in a model file of release 0.1.0 are plain text that names flags. A checksum covers
    the file, so they are converted for display.
    """
    return _LEGACY_FLAG.sub(lambda match: f"“{CONTROLS[match[1].replace('-', '_')].label}”", text)
