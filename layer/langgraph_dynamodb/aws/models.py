"""Service models for the clients that we make. Finding and parsing them is most of a client's cost."""

import functools
import gzip
import json
import os
from typing import Any

from botocore.loaders import JSONFileLoader, Loader, create_loader


class _Files(JSONFileLoader):  # type: ignore[misc]
    def load_file(self, file_path: str) -> Any:
        """As plain dicts, which also keep their order and parse faster than OrderedDicts."""
        for path, opener in ((f"{file_path}.json", open), (f"{file_path}.json.gz", gzip.open)):
            if os.path.isfile(path):
                with opener(path, "rb") as file:
                    return json.load(file)
        return None


class _Models(Loader):  # type: ignore[misc]
    def list_available_services(self, type_name: str) -> list[str]:
        """Every candidate. Loading a model only checks its name here, so 400 folders need not be opened."""
        return [name for root in self.search_paths if os.path.isdir(root) for name in os.listdir(root)]


@functools.cache
def service_models(data_path: str | None) -> Any:
    """A loader that every session of ours shares."""
    return _Models(create_loader(data_path).search_paths, _Files(), include_default_search_paths=False)
