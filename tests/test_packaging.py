import re
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def test_every_package_is_listed():
    setuptools = PROJECT["tool"]["setuptools"]
    found = {
        ".".join([name, *module.parent.relative_to(ROOT / folder).parts])
        for name, folder in setuptools["package-dir"].items()
        for module in (ROOT / folder).rglob("*.py")
    }
    assert set(setuptools["packages"]) == found


def test_the_lock_satisfies_every_dependency():
    locked = dict(re.findall(r"^(\S+)==(\S+)", (ROOT / "requirements.lock").read_text(), re.MULTILINE))
    project = PROJECT["project"]
    for group in (project["dependencies"], *project["optional-dependencies"].values()):
        for wanted in map(Requirement, group):
            assert locked.get(canonicalize_name(wanted.name), "") in wanted.specifier, (
                f"{wanted}: run scripts/lock"
            )
