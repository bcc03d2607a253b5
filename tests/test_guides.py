"""The manual stays true: the guides run from a built wheel, and every link and path exists.

In a guide, a `console` block is a command and its output, where `...` stands for any text. Those
are run, as are `python` blocks, and a `toml` block is saved. An `sh` block needs a camera, a
browser or the reader's data, so only its command and options are checked.
"""

import json
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parent.parent
SCENES = ROOT / "docs/guides/scenes.py"
PAGES = sorted([ROOT / "CHANGELOG.md", *ROOT.glob("README*.md"), *ROOT.glob("docs/**/*.md")])
GUIDES = [page for page in PAGES if page.parent == SCENES.parent and "zh-CN" not in page.name]

# What depends on the machine or on chance, and what stands for it.
VARYING = {
    r"(OpenVINO|ONNX Runtime).*": "ENGINE",
    r"(within the noise|better|worse) *$": "VERDICT",
    r"(?<![\w-])[-+]?\d+(\.\d+)?": "0",
    r"\\": "/",
    r"─+": "─",
    r"\s+": " ",
}


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def blocks(page):
    return [(token.info, token.content) for token in tokens(page) if token.type == "fence"]


def links(page):
    inline = [child for token in tokens(page) for child in token.children or []]
    return [child.attrs[key] for child in inline for key in ("href", "src") if key in child.attrs]


def anchors(page):
    """As GitHub makes them of headings."""
    parsed = tokens(page)
    titles = [parsed[n + 1].content for n, one in enumerate(parsed) if one.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def shape(output):
    for pattern, stand_in in VARYING.items():
        output = re.sub(pattern, stand_in, output, flags=re.MULTILINE)
    return output.strip()


def has_shape(output, shown):
    parts = (re.escape(part.strip()) for part in shape(shown).split("..."))
    return bool(re.fullmatch(".*".join(parts), shape(output)))


def on_a_small_budget(command):
    """The one change to the commands: `--epochs N` is 2N steps from the shipped weights."""
    return re.sub(
        r"--epochs (\d+)", lambda epochs: f"--steps {2 * int(epochs[1])} --from fruit", command
    )


def steps_of(guide):
    """Each step for guide_runner.py, with the output that the guide shows for it."""
    for kind, text in blocks(guide):
        command, _, shown = text.removeprefix("$ ").partition("\n")
        if kind == "console":
            yield ("command", shlex.split(on_a_small_budget(command))), shown
        elif kind == "sh":
            for line in text.splitlines():
                yield ("command", [*shlex.split(line), "--help"]), "Usage: ..."
        else:
            assert kind in ("python", "toml"), f"{guide.name} has a block that is not checked"
            yield (kind, text), "..."


def python(*arguments, **options):
    subprocess.run([sys.executable, *map(str, arguments)], check=True, **options)


def install_wheel(folder):
    """Build the wheel and install it alone under `folder`. Gives the folder to import from."""
    python("-m", "hatchling", "build", "--target=wheel", f"--directory={folder}", cwd=ROOT)
    (wheel,) = folder.glob("*.whl")
    python("-m", "installer", "--no-compile-bytecode", f"--prefix={folder}", wheel)
    (metadata,) = folder.rglob("fieldlens-*.dist-info")
    return metadata.parent


@pytest.mark.slow
def test_the_guides_run_from_an_installed_wheel(tmp_path):
    site, play, report = install_wheel(tmp_path / "wheel"), tmp_path / "play", tmp_path / "report"
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "no-weights")}
    environment = os.environ | offline | {"PYTHONPATH": str(site)}
    python(SCENES, play, cwd=tmp_path, env=environment)
    steps, shown = zip(*(step for guide in GUIDES for step in steps_of(guide)), strict=True)
    runner = ROOT / "tests/guide_runner.py"
    python(runner, report, cwd=play, env=environment, input=json.dumps(steps).encode())

    happened = json.loads(report.read_text(encoding="utf-8"))
    assert [file for file in happened["files"] if not Path(file).is_relative_to(site)] == []
    results = zip(steps, happened["outputs"], shown, strict=True)
    stale = [f"{step}\n{output}" for step, output, told in results if not has_shape(output, told)]
    assert not stale, "the guides show other output than this:\n" + "\n".join(stale)

    runpy.run_path(str(SCENES))["copy_pictures"](play, tmp_path)
    pictures = {link for guide in GUIDES for link in links(guide) if link.endswith(".jpg")}
    assert {picture.name for picture in tmp_path.glob("*.jpg")} == pictures


@pytest.mark.parametrize(
    ("output", "is_same"),
    [
        ("AP50   0.5\nfaults: 2\nin a\\b", True),
        ("AP50 0.5\nin a/b", True),
        ("mAP 0.5\nin a/b", False),
        ("AP75 0.5\nin a/b", False),
        ("AP50 none\nin a/b", False),
        ("AP50 0.5\nin a/b\nand more", False),
    ],
)
def test_output_may_differ_only_in_its_figures_and_where_it_is_left_out(output, is_same):
    assert has_shape(output, "AP50 -1.25\n...\nin a/b\n") == is_same


@pytest.mark.parametrize("english", [ROOT / "README.md", *GUIDES], ids=lambda page: page.stem)
def test_the_chinese_page_has_the_same_commands(english):
    def without_remarks(page):
        return [(kind, re.sub(r" +#.*", "", text)) for kind, text in blocks(page)]

    chinese = english.with_suffix(".zh-CN.md")
    assert without_remarks(chinese) == without_remarks(english) != []
    assert chinese.name in links(english)
    assert english.name in links(chinese)


def test_every_link_leads_somewhere():
    broken, reached = [], set()
    headings = {page.resolve(): anchors(page) for page in PAGES}
    for page in PAGES:
        for link in map(urlsplit, links(page)):
            if link.scheme:
                continue
            target = (page.parent / (unquote(link.path) or page.name)).resolve()
            reached.add(target)
            lacks_anchor = link.fragment and unquote(link.fragment) not in headings.get(target, ())
            if lacks_anchor or not target.exists():
                broken.append(f"{page.name}: {link.geturl()}")
    assert broken == []
    assert set(headings) - reached == set()


def test_the_architecture_page_names_files_that_exist():
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    named = re.findall(r"`([\w/]+(?:\.py|/))`", page)
    assert "jobs/runner.py" in named
    assert [name for name in named if not (ROOT / "src/fieldlens" / name).exists()] == []
