"""Time zones by the names that a model stores: one of IANA's, such as "Asia/Tokyo", or an offset, such as "+09:00"."""

import datetime
import re
import zoneinfo
from collections.abc import Sequence

_OFFSET = re.compile(r"(?:UTC)?([+-]\d\d):?(\d\d)")


def zone_named(name: str) -> datetime.tzinfo | None:
    """Look up a zone. The result is None if this machine does not know the name."""
    try:
        if offset := _OFFSET.fullmatch(name):
            return datetime.datetime.strptime("".join(offset.groups()), "%z").tzinfo
        return datetime.UTC if name == "UTC" else zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        return None


def name_of_zone(moments: Sequence[datetime.datetime]) -> str:
    """Name a zone in which these dates show the times that they do, whichever library made theirs.

    Dates that no one zone explains, as those from all over the world, get UTC.
    """
    # dateutil gives a zone's name only as the end of a file's path.
    parts = re.findall(r"[\w+:-]+", str(moments[0].tzinfo))
    for name in ("/".join(parts[first:]) for first in range(len(parts))):
        if not _OFFSET.fullmatch(name) and name != "localtime" and _explains(zone_named(name), moments[:1]):
            return name
    if len({moment.utcoffset() for moment in moments}) == 1:
        return f"{(offset := moments[0].strftime('%z'))[:3]}:{offset[3:5]}" if moments[0].utcoffset() else "UTC"
    named = (name for name in sorted(zoneinfo.available_timezones()) if "/" in name)
    return next((name for name in named if _explains(zone_named(name), moments)), "UTC")


def _explains(zone: datetime.tzinfo | None, moments: Sequence[datetime.datetime]) -> bool:
    return zone is not None and all(x.astimezone(zone).utcoffset() == x.utcoffset() for x in moments)
