"""Follow a guide's steps with the installed fieldlens, in one process so that torch loads once.

It reads the steps as JSON from standard input, and writes what happened to the file that is named.
"""

import io
import json
import sys
from contextlib import redirect_stdout
from importlib.metadata import distribution
from pathlib import Path


def run_command(main, words):
    sys.argv = words
    try:
        main()
    except SystemExit as stop:
        if stop.code:
            sys.exit(f"{words} ended with status {stop.code}")


def follow(steps, main):
    for kind, step in steps:
        with redirect_stdout(io.StringIO()) as output:
            if kind == "python":
                exec(step, {})
            elif kind == "toml":  # its first line is a comment that names it
                Path(step.split()[1]).write_text(step, encoding="utf-8")
            elif step[0] == "head":
                print(*Path(step[1]).read_text(encoding="utf-8-sig").splitlines()[:10], sep="\n")
            else:
                run_command(main, step)
        yield output.getvalue()


if __name__ == "__main__":
    report = Path(sys.argv[1])
    installed = distribution("fieldlens")
    outputs = list(follow(json.load(sys.stdin), installed.entry_points["fieldlens"].load()))
    ours = [module for name, module in sys.modules.items() if name.split(".")[0] == "fieldlens"]
    files = [str(installed.locate_file("")), *(module.__file__ for module in ours)]
    report.write_text(json.dumps({"outputs": outputs, "files": files}), encoding="utf-8")
