"""Finds the releases that have fixtures, and reads and writes the files in their folders."""

import json
import lzma
import sys
from dataclasses import dataclass
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path


@dataclass(frozen=True)
class Release:
    """One folder of fixtures, which is named after the release's commit."""

    folder: Path

    def __str__(self):
        return self.folder.name

    @property
    def scenario(self):
        """The folder of the programs that were run with the release."""
        return self.folder / "scenario"

    def program(self, name):
        """Import one file of the scenario, under a name that no other release's file has."""
        qualified = f"scenario_{self}_{name}"
        if qualified not in sys.modules:
            spec = spec_from_file_location(qualified, self.scenario / f"{name}.py")
            sys.modules[qualified] = module_from_spec(spec)
            spec.loader.exec_module(sys.modules[qualified])
        return sys.modules[qualified]

    def facts(self, section):
        """What the release did in one section of the contract, as `{subject: {fact: value}}`."""
        return self.read(f"facts/{section}.json")

    def read(self, name):
        """Parse a JSON file, which is compressed if its name ends in `.xz`."""
        content = (self.folder / name).read_bytes()
        return json.loads(lzma.decompress(content) if name.endswith(".xz") else content)

    def write(self, name, data):
        """Write a mapping as JSON with one key on each line, so that a diff names what changed."""
        lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in data.items())
        content = ("{\n" + ",\n".join(lines) + "\n}\n").encode()
        (path := self.folder / name).parent.mkdir(exist_ok=True)
        path.write_bytes(lzma.compress(content) if name.endswith(".xz") else content)


FIXTURES = Path(__file__).with_name("fixtures")
RELEASES = [Release(folder) for folder in sorted(FIXTURES.iterdir()) if folder.is_dir()]


def subjects_of(section):
    """Each release with each of its subjects in a section, as the parameters of a test."""
    return [(release, subject) for release in RELEASES for subject in release.facts(section)]
