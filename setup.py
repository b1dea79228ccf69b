"""Ships the top-level configs folder inside the package. All metadata is in pyproject.toml."""

from setuptools import find_packages, setup

setup(
    packages=[
        *find_packages(include=["jaxqa", "jaxqa.*"]),
        "jaxqa.configs",
        "jaxqa.configs.small",
        "jaxqa.configs.studies",
    ],
    package_dir={"jaxqa.configs": "configs"},
    package_data={"": ["*.yaml", "templates/*", "py.typed"]},
)
