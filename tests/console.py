"""A command as a user runs it in a terminal, and stops it with Ctrl-C, on any system."""

import signal
import subprocess
import sys

# Windows sends Ctrl-C to every process of a console, and only from within that console.
_PRESS_IN_CONSOLE = """
import ctypes, sys
kernel = ctypes.windll.kernel32
kernel.FreeConsole()
assert kernel.AttachConsole(int(sys.argv[1]))
kernel.SetConsoleCtrlHandler(None, True)
assert kernel.GenerateConsoleCtrlEvent(0, 0)
"""


def start_command(*arguments):
    """Start `fieldlens` with its output and messages piped, as text."""
    command = [sys.executable, "-m", "fieldlens", *map(str, arguments)]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    if sys.platform == "win32":
        import ctypes

        # A child inherits deafness to Ctrl-C, which test runners are often started with.
        ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)
        return subprocess.Popen(command, creationflags=subprocess.CREATE_NO_WINDOW, **options)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return subprocess.Popen(command, **options)
    finally:
        signal.signal(signal.SIGINT, before)


def press_ctrl_c(process):
    if sys.platform == "win32":
        subprocess.run([sys.executable, "-c", _PRESS_IN_CONSOLE, str(process.pid)], check=True)
    else:
        process.send_signal(signal.SIGINT)
