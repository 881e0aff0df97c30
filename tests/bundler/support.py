import subprocess
import sys


def lay_out(folder, **modules):
    """Write the modules, where `a_in_b` stands for a/b.py. Returns the path of main.py."""
    for name, source in modules.items():
        path = folder / f"{name.replace('_in_', '/')}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(source if isinstance(source, bytes) else source.encode())
    return folder / "main.py"


def printed(script):
    command = [sys.executable, "-S", "-X", "utf8", script]
    done = subprocess.run(command, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    return done.stdout
