"""The built-in tools. Every model call pays for these words, so they are few."""

from collections.abc import Mapping

from outlayd.tools import read, search
from outlayd.tools.base import Tool, built_in

BUILT_IN: Mapping[str, Tool] = {
    tool.name: tool
    for tool in (
        built_in(
            "read_file",
            "Read a text file, or its lines start to end.",
            read.ReadFile,
            "read",
            read.read_file,
        ),
        built_in(
            "list_files",
            "List files that match a glob, such as *.py or src/**.",
            search.ListFiles,
            "read",
            search.list_files,
        ),
        built_in("search", "Find lines that match a regex.", search.Search, "read", search.search),
    )
}
