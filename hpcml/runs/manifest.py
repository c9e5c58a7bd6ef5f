"""The JSON files of runs and figures. Each carries the format version and its own checksum."""

import json
import zlib
from pathlib import Path
from typing import Any

from hpcml.data.drafts import draft_folder, publish, writing_for
from hpcml.errors import InputError

FORMAT, VERSION = "hpcml run", 2


class Damaged(InputError):
    def __init__(self, path: Path, cause: Any) -> None:
        super().__init__(f"{path} is {'damaged' if path.exists() else 'missing'} ({cause})")


def checksum_of_fields(fields: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(fields, sort_keys=True).encode())


def write_manifest(path: Path, fields: dict[str, Any], kind: str = FORMAT) -> None:
    fields = {**fields, "format": kind, "version": VERSION}
    text = json.dumps({**fields, "crc32": checksum_of_fields(fields)}, indent=1)
    with writing_for(path), draft_folder(path.parent) as folder:
        (folder / "draft").write_text(text)
        publish(folder / "draft", path)


def read_manifest(path: Path) -> dict[str, Any]:
    try:
        fields = json.loads(path.read_bytes())
        is_newer, checksum = fields["version"] > VERSION, fields.pop("crc32", None)
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise Damaged(path, "it cannot be read as an hpcml manifest") from error
    if is_newer:
        raise InputError(
            f"{path} has format version {fields['version']}. Upgrade hpcml to read it."
        )
    if checksum != checksum_of_fields(fields):
        raise Damaged(path, "its checksum is wrong")
    return fields
