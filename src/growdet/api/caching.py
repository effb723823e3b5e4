"""The verb `cache`."""

from growdet import disk_cache


def cache(*, clear: bool = False) -> list[disk_cache.Usage]:
    """Each cache's name, folder, size in bytes and what it holds. `clear` then deletes what was listed."""
    sections = disk_cache.usage()
    if clear:
        disk_cache.clear()
    return sections
