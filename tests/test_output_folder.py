"""No job loses a file of the user's, or looks whole when it is not."""

import errno
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from builders import write
from kills import contents, states_of

from fieldlens import InputError
from fieldlens.core.manifest import Manifest
from fieldlens.core.output_folder import OutputFolder, new_folder, write_new_file

FIRST = {"table.csv": b"1", "pictures/a.jpg": b"1", "pictures/梨/b.jpg": b"1"}
SECOND = {"table.csv": b"2", "pictures/a.jpg": b"2", "maps/c.tif": b"2"}


def job(folder, files, command="detect"):
    with OutputFolder(folder, command, replaces=["pictures", "maps"]) as output:
        for name, content in files.items():
            output.draft(name).write_bytes(content)


def fill(folder, files):
    with new_folder(folder, "convert") as draft:
        for name, content in files.items():
            write(draft / name, content.decode())


def is_complete(folder):
    return Manifest(folder, "detect").is_complete


def test_a_job_replaces_its_own_files_wherever_they_were_moved(tmp_path):
    job(tmp_path / "first", FIRST)
    out = shutil.move(tmp_path / "first", tmp_path / "moved")
    write(out / "pictures/mine.jpg", "mine")
    job(out, SECOND)
    assert contents(out) == SECOND | {"pictures/mine.jpg": b"mine"}
    assert [path.name for path in out.glob(".*")] == [".fieldlens-detect.jsonl"]
    assert not (out / "pictures/梨").exists()


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("table.csv", "has been edited"),
        ("maps/c.tif", "was not written by"),
        ("maps", "in the way"),
        ("maps/c.tif/inside.txt", "was not written by"),
    ],
)
def test_a_file_of_the_users_stops_the_job_before_anything_changes(tmp_path, name, cause):
    job(tmp_path, FIRST)
    write(tmp_path / name, "9")  # as long as what it replaces
    before = contents(tmp_path, hidden=True)
    with pytest.raises(InputError, match=cause):
        job(tmp_path, SECOND)
    assert contents(tmp_path, hidden=True) == before


def test_an_edited_result_is_never_removed_and_another_commands_never_replaced(tmp_path):
    job(tmp_path, FIRST)
    write(tmp_path / "pictures/梨/b.jpg", "9")
    job(tmp_path, SECOND)
    with pytest.raises(InputError, match="not written by `fieldlens weeds`"):
        job(tmp_path, FIRST, "weeds")
    assert contents(tmp_path) == SECOND | {"pictures/梨/b.jpg": b"9"}


def test_after_a_kill_at_any_moment_a_mix_is_incomplete_and_the_job_runs_again(tmp_path):
    job(tmp_path / "out", FIRST)
    with states_of(tmp_path / "out", tmp_path) as states:
        job(tmp_path / "out", SECOND)
    assert any(contents(state) not in (FIRST, SECOND) for state in states)
    for state in states:
        assert contents(state) == FIRST or not is_complete(state)
        job(state, SECOND)
        assert contents(state, hidden=True) == contents(tmp_path / "out", hidden=True)


def test_a_new_folder_shows_its_index_last_and_is_filled_again_after_any_kill(tmp_path):
    with states_of(tmp_path / "out", tmp_path) as states:
        fill(tmp_path / "out", {"data.yaml": b"1", "train/a": b"1", "train/b": b"1", "val/c": b"1"})
    assert sorted({len(contents(state)) for state in states}) == [0, 2, 3, 4]
    for state in states:
        assert ("data.yaml" in contents(state)) == (len(contents(state)) == 4)
        fill(state, SECOND)
        assert contents(state, hidden=True) == SECOND
    with pytest.raises(InputError, match="holds files"):
        fill(tmp_path / "out", SECOND)


@pytest.fixture
def disk_fills_up(monkeypatch):
    """In the middle of the manifest's second new line."""
    real, names = Manifest.add, []

    def add(manifest, name, checksum):
        names.append(name)
        if len(names) == 2:
            with manifest.path.open("a") as file:
                file.write('["pict')
            raise OSError(errno.ENOSPC, "No space left on device")
        real(manifest, name, checksum)

    return lambda: monkeypatch.setattr(Manifest, "add", add)


def test_a_full_disk_leaves_the_earlier_results_and_no_drafts(tmp_path, disk_fills_up):
    job(tmp_path, FIRST)
    disk_fills_up()
    with pytest.raises(OSError, match="No space"):
        job(tmp_path, SECOND)
    assert (contents(tmp_path), is_complete(tmp_path)) == (FIRST, False)
    assert not list(tmp_path.glob("*.part"))
    job(tmp_path, SECOND)
    assert (contents(tmp_path), is_complete(tmp_path)) == (SECOND, True)


def test_a_full_disk_leaves_no_trace_of_a_new_folder(tmp_path, disk_fills_up):
    disk_fills_up()
    with pytest.raises(OSError, match="No space"):
        fill(tmp_path / "new/deep/out", FIRST)
    assert not list(tmp_path.iterdir())


def test_a_file_that_a_killed_job_was_replacing_can_be_kept(tmp_path):
    job(tmp_path / "out", {"pictures/a.jpg": b"1"})
    with states_of(tmp_path / "out", tmp_path) as states:
        job(tmp_path / "out", {"pictures/a.jpg": b"2"})
    for state in states:
        with OutputFolder(state, "detect", replaces=["pictures"]) as output:
            assert output.keep("pictures/a.jpg")
        job(state, FIRST)
        assert contents(state) == FIRST


HOLDER = """if True:
    import sys
    from fieldlens.core.output_folder import OutputFolder
    with OutputFolder(sys.argv[1], "count") as output:
        output.draft("half/a.mp4").write_bytes(b"half")
        print("holding", flush=True)
        sys.stdin.read()
"""


def test_a_second_process_is_kept_out_until_the_first_is_killed(tmp_path):
    command, pipe = [sys.executable, "-c", HOLDER, tmp_path], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as holder:
        assert holder.stdout.readline() == "holding\n"
        for _ in range(2):  # a refusal must not take the lock away
            with pytest.raises(InputError, match="another job is writing here"):
                fill(tmp_path, FIRST)
        assert list(tmp_path.glob("*.part/half/a.mp4"))
        holder.kill()
        holder.wait()
    fill(tmp_path, FIRST)
    assert contents(tmp_path, hidden=True) == FIRST


def test_threads_share_a_folder(tmp_path):
    files = {f"pictures/{n % 3}/{n}.jpg": bytes([n]) for n in range(60)}
    with OutputFolder(tmp_path, "detect") as output, ThreadPoolExecutor(6) as pool:
        list(pool.map(output.write, files, files.values()))
    assert contents(tmp_path) == files
    assert set(Manifest(tmp_path, "detect").files) == set(files)


def test_a_manifest_cannot_name_a_file_outside_its_folder(tmp_path):
    job(tmp_path / "out", {"pictures/a.jpg": b"1"})
    manifest, mine = tmp_path / "out/.fieldlens-detect.jsonl", write(tmp_path / "a.jpg", "1")
    manifest.write_text(manifest.read_text().replace("pictures/", "pictures/../../") + "7\n")
    job(tmp_path / "out", {})
    assert mine.exists()


def test_a_lone_file_replaces_nothing_and_leaves_nothing_beside_it(tmp_path):
    write(tmp_path / ".a.onnx.part", "that of a killed job")
    write_new_file(tmp_path / "a.onnx", b"1")
    with pytest.raises(InputError, match="already exists"):
        write_new_file(tmp_path / "a.onnx", b"2")
    assert contents(tmp_path, hidden=True) == {"a.onnx": b"1"}
