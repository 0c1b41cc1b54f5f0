"""Print the requirements that a directory of packages leaves unmet on Windows, one to a line.

pip reads environment markers for the computer that it runs on, even when it installs for another.
"""

import sys
from importlib.metadata import distributions

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

WINDOWS = {
    "os_name": "nt",
    "platform_machine": "AMD64",
    "platform_system": "Windows",
    "sys_platform": "win32",
    "extra": "",
}


def find_unmet_requirements(directory: str) -> list[str]:
    """Return each missing requirement, without its marker."""
    installed = {
        canonicalize_name(distribution.name): distribution
        for distribution in distributions(path=[directory])
    }
    missing = set()
    for package in installed.values():
        for requirement in map(Requirement, package.requires or []):
            if requirement.marker and not requirement.marker.evaluate(WINDOWS):
                continue
            provider = installed.get(canonicalize_name(requirement.name))
            if provider is None or provider.version not in requirement.specifier:
                missing.add(f"{requirement.name}{requirement.specifier}")
    return sorted(missing)


if __name__ == "__main__":
    for requirement in find_unmet_requirements(sys.argv[1]):
        print(requirement)
