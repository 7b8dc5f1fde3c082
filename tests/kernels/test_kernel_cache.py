"""Whatever state the cache is in, the right code runs, and never another user's."""

import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from distexec.files import cache, temporary
from distexec.kernels import compiler as compiling
from distexec.kernels import library, stock
from distexec.kernels.compiler import Compiler

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="there is no compiler")
SEVEN, EVIL = "int kernel(void) { return 7; }", "int kernel(void) { return 666; }"


class Counting(Compiler):
    """As a new process would have it, but spared the trial."""

    builds = 0
    _verdict = compiling._Verdict()

    def __init__(self):
        super().__init__(["cc"])

    def _compile(self, source, model="", as_draft=False):
        self.builds += 1
        return super()._compile(source, model, as_draft)


@pytest.fixture
def entry(tmp_path, monkeypatch):
    monkeypatch.setenv("DISTEXEC_CACHE", str(tmp_path / "cache"))
    assert Counting().function(SEVEN)() == 7
    (path,) = tmp_path.glob("cache/kernels/*")
    return path


def builds_needed():
    fresh = Counting()
    assert fresh.function(SEVEN)() == 7
    return fresh.builds


def replace_by(entry, make):
    entry.unlink()
    make(entry)


def swap_in_another_kernel(entry):
    Counting().function(EVIL)
    (other,) = set(entry.parent.iterdir()) - {entry}
    other.replace(entry)


@pytest.mark.parametrize(
    "damage",
    [
        lambda entry: entry.write_bytes(b""),
        lambda entry: entry.write_bytes(entry.read_bytes()[:5000]),
        lambda entry: entry.write_bytes(entry.read_bytes().replace(b"kernel", b"colonl")),
        lambda entry: replace_by(entry, os.mkfifo),
        lambda entry: replace_by(entry, lambda path: path.symlink_to("/dev/zero")),
        swap_in_another_kernel,
    ],
)
def test_damage_is_repaired_and_does_not_reach_loaded_code(entry, damage):
    loaded = Counting().function(SEVEN)
    damage(entry)
    assert (builds_needed(), builds_needed(), loaded()) == (1, 0, 7)


@pytest.mark.parametrize(
    "expose",
    [
        lambda entry: entry.chmod(0o666),
        lambda entry: entry.parent.chmod(0o770),
        lambda entry: entry.parent.chmod(0o1777),
        lambda entry: entry.parent.parent.chmod(0o777),
        pytest.param(
            lambda entry: os.chown(entry, 12345, -1),
            marks=pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away"),
        ),
    ],
)
def test_what_others_could_have_written_is_not_loaded(entry, expose):
    library.store(entry, Counting()._compile(EVIL.replace("kernel", compiling._symbol(entry))))
    assert Counting().function(SEVEN)() == 666, "while it is private, the forgery passes"
    expose(entry)
    assert Counting().function(SEVEN)() == 7


def test_a_loose_umask_does_not_spoil_entries(entry):
    entry.unlink()
    umask = os.umask(0)
    try:
        assert (builds_needed(), builds_needed()) == (1, 0)
    finally:
        os.umask(umask)


def test_rivals_for_one_entry_all_get_it(entry):
    entry.unlink()
    with ThreadPoolExecutor(4) as pool:
        assert any(list(pool.map(lambda _: builds_needed(), range(4))))
    assert list(entry.parent.iterdir()) == [entry] and builds_needed() == 0


@pytest.mark.parametrize("differing", ["processor", "preamble"])
def test_unlike_hosts_keep_separate_entries(entry, differing, monkeypatch):
    theirs = getattr(compiling, differing)() + "/* older */"
    with monkeypatch.context() as patch:
        patch.setattr(compiling, differing, lambda: theirs)
        assert (builds_needed(), builds_needed()) == (1, 0)
    assert builds_needed() == 0


def test_the_entry_itself_is_loaded_where_no_copy_can_be(entry, monkeypatch):
    monkeypatch.setattr(library, "temporary_folder", lambda: entry / "absent")
    assert builds_needed() == 0


def test_with_nowhere_to_write_kernels_are_done_without(monkeypatch):
    monkeypatch.setenv("DISTEXEC_CACHE", os.devnull)
    monkeypatch.setattr(tempfile, "tempdir", os.devnull)
    temporary._make_folder.cache_clear()
    assert not cache.cache_folder("profiles").is_dir()
    assert Counting().function(SEVEN) is None


@pytest.mark.parametrize("command", ["false", "true"])
def test_a_broken_compiler_is_a_problem_and_not_an_error(command):
    broken = Compiler([command])
    assert broken.function(SEVEN) is None and "could not build a kernel" in broken.problem


def test_a_draft_serves_until_the_final_code_is_asked_for(tmp_path, monkeypatch):
    monkeypatch.setenv("DISTEXEC_CACHE", str(tmp_path))
    first = Counting()
    assert first.start([SEVEN], as_drafts=True) == [SEVEN]
    first.finish_drafts()
    assert (draft := first.function(SEVEN))() == 7 and builds_needed() == 1
    first.prepare([SEVEN])
    assert first.function(SEVEN) is not draft and (first.builds, first.revision) == (1, 1)


def test_the_stock_loops_build_as_one_text():
    text = "".join(compiling._renamed(source, f"stock_{n}") for n, source in enumerate(stock.sources()))
    assert compiling.compiler()._compile(text, "", as_draft=True).startswith(b"\x7fELF")
