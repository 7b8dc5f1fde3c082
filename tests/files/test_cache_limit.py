import os
from concurrent.futures import ThreadPoolExecutor

from distexec.files.cache import keep_within, mark_used


def fill(folder, count, nbytes=10_000):
    for age in range(count):
        (folder / str(age)).write_bytes(bytes(nbytes))
        os.utime(folder / str(age), (1000 - age, 1000 - age))


def test_the_least_recently_used_entries_go(tmp_path):
    fill(tmp_path, 6)
    keep_within(tmp_path, 60_000)
    assert len(os.listdir(tmp_path)) == 6
    mark_used(tmp_path / "5")
    keep_within(tmp_path, 35_000)
    assert sorted(os.listdir(tmp_path)) == ["0", "1", "5"]


def test_empty_entries_count_too(tmp_path):
    fill(tmp_path, 10, nbytes=0)
    keep_within(tmp_path, 10_000)
    assert sorted(os.listdir(tmp_path)) == ["0", "1"]


def test_jobs_can_trim_one_folder_at_once(tmp_path):
    fill(tmp_path, 200)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(keep_within, [tmp_path] * 4, [30_000] * 4))
    assert sorted(os.listdir(tmp_path)) == ["0", "1", "2"]


def test_links_are_not_followed_and_what_is_missing_is_no_error(tmp_path):
    (tmp_path / "cache" / "folder").mkdir(parents=True)
    (tmp_path / "own").write_text("the user's")
    (tmp_path / "cache" / "link").symlink_to(tmp_path / "own")
    keep_within(tmp_path / "cache", 0)
    keep_within(tmp_path / "missing", 0)
    mark_used(tmp_path / "missing")
    assert os.listdir(tmp_path / "cache") == ["folder"] and (tmp_path / "own").exists()
