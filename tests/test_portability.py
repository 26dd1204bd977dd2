"""What Windows lacks is used only behind a test for it."""

import ast
import re
from pathlib import Path

import vibe_rl

POSIX_ONLY = re.compile(
    r"signal\.(SIG(PIPE|HUP|KILL|QUIT|ALRM|CHLD|STOP|CONT|USR\d)|alarm|setitimer|pthread_\w+)"
    r"|os\.(fork|killpg|setsid|[gs]etpgid|getuid|mkfifo|sched_\w+|O_(ASYNC|NONBLOCK|DIRECTORY))"
    r"|select\.e?poll|import (fcntl|resource|termios|pwd)"
)
GUARD = re.compile(r"hasattr\(|sys\.platform|os\.name")


def unguarded(node):
    if isinstance(node, ast.If | ast.IfExp) and GUARD.search(ast.unparse(node.test)):
        return
    if isinstance(node, ast.Attribute | ast.Import) and POSIX_ONLY.fullmatch(ast.unparse(node)):
        yield ast.unparse(node)
    for child in ast.iter_child_nodes(node):
        yield from unguarded(child)


def test_the_search_tells_a_guarded_name_from_a_bare_one():
    source = "a = signal.SIGPIPE\nif os.name == 'posix':\n    import fcntl"
    assert list(unguarded(ast.parse(source))) == ["signal.SIGPIPE"]


def test_no_posix_name_is_used_unguarded():
    found = {
        (path.name, name)
        for path in Path(vibe_rl.__file__).parent.rglob("*.py")
        for name in unguarded(ast.parse(path.read_text(encoding="utf-8")))
    }
    # These two are reached only through a test elsewhere in their files.
    assert found == {("streams.py", "select.poll"), ("signals.py", "signal.pthread_kill")}
