"""A kill, a full disk or a second process leaves a site in either its old or its new state."""

import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

import blastwise as bw
from tests.site.helpers import (
    read_directory,
)

WRITE_CALLS = ("fsync", "replace", "rename", "unlink", "rmdir", "mkdir")
LOG = pd.DataFrame({"Blast": ["B1", "B2"], "Date": ["2026-03-14", "2026-03-21"], "Charge (kg)": 40})
READINGS = pd.DataFrame({"Blast": ["B1", "B2"], "Monitor": "Gate", "PPV (mm/s)": [1.5, 6.5]})


def intercept_writes(monkeypatch, callback):
    """Call ``callback`` with the name of each system call that changes the disk, before it."""
    is_in_callback = False

    def wrap_call(name, original):
        def call_original(*arguments, **options):
            nonlocal is_in_callback
            if not is_in_callback:
                is_in_callback = True
                try:
                    callback(name)
                finally:
                    is_in_callback = False
            return original(*arguments, **options)

        return call_original

    for name in WRITE_CALLS:
        monkeypatch.setattr(os, name, wrap_call(name, getattr(os, name)))


def copy_at_each_write(monkeypatch, directory, output_directory, action):
    """Run ``action``, and return what a kill before each of its writes would have left."""
    copies = []

    def copy_directory(_):
        if directory.exists():
            copies.append(shutil.copytree(directory, output_directory / str(len(copies))))

    with monkeypatch.context() as patch:
        intercept_writes(patch, copy_directory)
        action()
    return copies


def add_week(site, tmp_path, index):
    paths = [tmp_path / f"log-{index}.csv", tmp_path / f"readings-{index}.csv"]
    for table, path in zip((LOG, READINGS), paths, strict=True):
        table.iloc[[index]].to_csv(path, index=False)
    return site.add(paths)


ACTIONS = {
    "add": lambda site, tmp_path: add_week(site, tmp_path, 1),
    "undo": lambda site, _: site.undo(),
    "issue": lambda site, _: site.plan((512_400, 6_248_300), 10, issue="B2"),
    "settings": lambda site, _: site.update_settings(
        {"permit": {"limit": "own.toml"}},
        {"own.toml": b'[ppv]\nunit="mm/s"\nquantity="component"\nlimit=3'},
    ),
}


@pytest.mark.parametrize("action", ACTIONS)
def test_kill_at_every_write_leaves_old_or_new_site(site, tmp_path, monkeypatch, action):
    add_week(site, tmp_path, 0)
    old_files = read_directory(site.folder)
    copies = copy_at_each_write(
        monkeypatch, site.folder, tmp_path / "kills", lambda: ACTIONS[action](site, tmp_path)
    )
    new_files, is_new = read_directory(site.folder), []
    assert new_files != old_files
    for copy in copies:
        bw.Site(copy)
        assert read_directory(copy) in (old_files, new_files)
        assert [path.name for path in copy.rglob(".*")] == [".lock"]
        is_new.append(read_directory(copy) == new_files)
    assert is_new == sorted(is_new)
    assert set(is_new) == {False, True}


def test_kill_during_recovery_is_recovered(site, tmp_path, monkeypatch):
    add_week(site, tmp_path, 0)
    old_files = read_directory(site.folder)
    copies = copy_at_each_write(
        monkeypatch, site.folder, tmp_path / "kills", lambda: add_week(site, tmp_path, 1)
    )
    interrupted = [copy for copy in copies if (copy / ".journal").exists()][-1]
    assert (interrupted / "readings.csv").read_bytes() == (
        site.folder / "readings.csv"
    ).read_bytes()
    for copy in copy_at_each_write(
        monkeypatch, interrupted, tmp_path / "again", lambda: bw.Site(interrupted)
    ):
        assert read_directory(bw.Site(copy).folder) == old_files


def test_kill_during_init_leaves_no_site_or_complete_site(tmp_path, monkeypatch):
    directory, outcomes = tmp_path / "site", set()
    houses = pd.DataFrame({"Name": ["Farm"], "Distance (m)": [600]})

    def create_site(path):
        return bw.Site.create(path, receptors=houses, limit="5mm/s")

    for copy in copy_at_each_write(
        monkeypatch, directory, tmp_path / "kills", lambda: create_site(directory)
    ):
        try:
            outcomes.add(len(bw.Site(copy).list_revisions()))
        except bw.BlastwiseError:
            outcomes.add(0)
            create_site(copy)
        assert [path.name for path in copy.rglob(".*")] == [".lock"]
    assert outcomes == {0, 1}


def test_failed_write_changes_nothing(site, tmp_path, monkeypatch):
    add_week(site, tmp_path, 0)
    old_files, failure_count = read_directory(site.folder), 0
    for failing_index in range(100):
        calls = iter(range(1000))

        def fill_disk(name, calls=calls, failing_index=failing_index):
            if name == "fsync" and next(calls) >= failing_index:
                raise OSError(errno.ENOSPC, "No space left on device")

        with monkeypatch.context() as patch:
            intercept_writes(patch, fill_disk)
            try:
                add_week(site, tmp_path, 1)
                break
            except bw.BlastwiseError as error:
                assert "No space" in str(error)
                failure_count += 1
        assert read_directory(site.folder) == old_files
    assert failure_count > 5
    assert site.check().exceeds == 1


def test_replaced_file_keeps_its_mode_and_symlink(site, tmp_path):
    add_week(site, tmp_path, 0)
    target = (site.folder / "readings.csv").rename(tmp_path / "shared.csv")
    target.chmod(0o660)
    (site.folder / "readings.csv").symlink_to(target)
    add_week(site, tmp_path, 1)
    assert (site.folder / "readings.csv").is_symlink()
    assert (target.stat().st_mode & 0o777, len(pd.read_csv(target))) == (0o660, 2)


def test_concurrent_adds_both_commit_and_site_is_relocatable(site, weeks, tmp_path):
    # Each opens the lock's file for itself, as another program does.
    with ThreadPoolExecutor(2) as pool:
        added = pool.map(lambda week: bw.Site(site.folder).add(week).added, weeks[:2])
    assert list(added) == [4, 4]
    moved = bw.Site(site.folder.rename(tmp_path / "carrière du nord"))
    assert (len(moved.check().readings), moved.model().evidence.rows_used) == (8, 8)
