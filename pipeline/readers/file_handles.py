"""Archives stay open between shards, so that each shard continues where the last one ended."""

import os
import threading
from collections.abc import Hashable


def get_handle_key(file: str) -> Hashable:
    """Return the cache key of a file handle: (stat signature, process id, thread id).

    A forked worker needs its own handle, because it would share its parent's file offset.
    """
    status = os.stat(file)
    signature = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return signature, os.getpid(), threading.get_ident()
