"""Has a release write the fixtures of a folder that holds `planned.py` and `resumed.py`.

python tests/compatibility/record.py CHECKOUT_OF_THE_RELEASE FOLDER
"""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

COMMANDS = ("run", "explain", "calibrate", "plan", "schedule", "doctor")
PAGES = ("api", "large-data", "planning", "compiler", "scheduling", "architecture")


def record(checkout, folder, scratch):
    def python(*words, ranks=None, killed=False):
        variables = {"PYTHONPATH": str(checkout), "DISTEXEC_CACHE": scratch, "KILL_HALFWAY": "1" * killed}
        command = [*(["mpirun", "-n", str(ranks)] if ranks else []), sys.executable, "-B", *words]
        done = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, timeout=120)
        assert bool(done.returncode) == killed, done.stderr.decode()
        return done.stdout.decode()

    def distexec(*words, **options):
        return python("-m", "distexec", *words, **options)

    def save(name, entries):
        lines = ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
        (folder / name).write_text(f"{{\n{lines}\n}}\n")

    assert python("-c", "import distexec; print(distexec.__file__)").startswith(str(checkout))
    save("names.json", json.loads(python(Path(__file__).resolve().with_name("interface.py"))))
    save("flags.json", {name: sorted(set(re.findall(r"--[a-z-]+", distexec(name, "--help")))) for name in COMMANDS})
    (folder / "manual").mkdir(exist_ok=True)
    for page in PAGES:
        programs = re.findall(r"```python\n(.*?)```", (checkout / "docs" / f"{page}.md").read_text("utf-8"), re.DOTALL)
        (folder / "manual" / f"{page}.txt").write_text("\n".join(programs), "utf-8")

    distexec("calibrate", "--output=profile.json", ranks=2)
    spread, stats = ("--profile=profile.json", "--spread"), Path(scratch, "stats.json")
    distexec("run", "planned.py", *spread, "--save-plan=plan.json", f"--stats={stats}", ranks=2)
    save("plan-tasks.json", {"tasks": [rank["tasks"] for rank in json.loads(stats.read_text())["ranks"]]})
    shutil.rmtree(folder / "checkpoint", ignore_errors=True)
    distexec("run", "resumed.py", *spread, "--checkpoint=checkpoint", "--checkpoint-interval=0", ranks=2, killed=True)
    for path in (folder / "profile.json", folder / "plan.json"):
        path.write_text(path.read_text().replace(json.dumps(socket.gethostname()), '"here"'))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        record(*(Path(word).resolve() for word in sys.argv[1:]), temporary)
