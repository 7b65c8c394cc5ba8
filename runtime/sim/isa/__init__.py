"""The instructions, by family. Importing a module registers its handlers."""

from . import (  # noqa: F401
    atomic,
    barrier,
    bits,
    blackwell,
    collective,
    compare,
    control,
    convert,
    copy,
    floating,
    integer,
    loadstore,
    maps,
    mbarrier,
    mma,
    move,
    system,
    tma,
    wgmma,
)
