"""Print constraints that hold pip to the lowest version that users may have of each dependency."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
extras = [project["optional-dependencies"][name] for name in ("dask", "readstat", "sklearn")]
for requirements in (project["dependencies"], *extras):
    for requirement in requirements:
        name, floor = re.match(r"([\w-]+)(?:\[.*\])?>=([\d.]+)", requirement).groups()
        print(f"{name}=={floor}")
