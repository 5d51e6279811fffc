"""The built-in tools. Every model call pays for these words, so they are few."""

from collections.abc import Mapping

from outlayd.tools import read, search, shell, write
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
        built_in(
            "write_file",
            "Create a file, or replace one you have read.",
            write.WriteFile,
            "write",
            write.apply,
        ),
        built_in(
            "edit_file",
            "Replace the one exact occurrence of old in a file with new.",
            write.EditFile,
            "write",
            write.apply,
        ),
        built_in(
            "shell",
            "Run a bash command. Whatever it starts ends with it. "
            "If it needs the network, set unsandboxed, which asks the user.",
            shell.Shell,
            "command",
            shell.shell,
        ),
    )
}
