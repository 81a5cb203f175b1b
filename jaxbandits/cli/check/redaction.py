"""Remove what identifies a user or a machine from text that is meant for a bug report."""

import re

_ABSOLUTE_PATH = re.compile(r"""(?<![\w/.])(?:/|[A-Za-z]:\\)[^\s'",:;()]+""")
_CODE_FILE_NAME = re.compile(r"[\w+-]+\.(?:py|so|dll|dylib|cc|cu|cuh|h)(?:\.\d+)*$")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def redact_text(text: str) -> str:
    """Replace UUIDs and absolute paths. The name of a source file or a library is kept."""

    def redact_path(path: re.Match[str]) -> str:
        file_name = _CODE_FILE_NAME.search(path[0])
        return f"<path>/{file_name[0]}" if file_name else "<path>"

    return _UUID.sub("<uuid>", _ABSOLUTE_PATH.sub(redact_path, text))
