"""``hnn-dist keygen``: one private file that secures and tunes a cluster."""

import os
from dataclasses import dataclass
from pathlib import Path

import yaml

from hnn_dist.cluster.connect import secured_settings
from hnn_dist.errors import InputError
from hnn_dist.options import Range, option

_LIFETIME = Range("from 1 to 3650", lambda days: 1 <= days <= 3650)


@dataclass(frozen=True, kw_only=True)
class KeygenCommand:
    """Write a Dask config with a new TLS key and the settings that suit this program.

    Set DASK_CONFIG to FILE for the scheduler, the workers and hnn-dist. They then talk only over
    TLS and only to each other. Only you can read FILE; whoever can, can run code on the cluster.

    Example:
      hnn-dist keygen cluster.yaml
    """

    file: Path = option(positional=True, help="The file to create.")
    days: int = option(30, within=_LIFETIME, help="Days until the key expires.")

    def run(self) -> None:
        text = yaml.safe_dump(secured_settings(self.days))
        try:
            descriptor = os.open(self.file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        except OSError as error:
            raise InputError(
                f"cannot create {self.file} ({error.strerror}): name a new file in a folder of "
                "yours"
            ) from None
        with os.fdopen(descriptor, "w") as file:
            file.write(text)
        print(f"wrote {self.file}")
