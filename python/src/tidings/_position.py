"""How far a listener has got, and how each event moves that on."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Self

from .types import Event, SyncPage

# A dissolution's copies come close together, so the latest are enough to know them by.
DISSOLVED_KEPT = 100


@dataclass(frozen=True)
class Position:
    """What the app has handled: the user's timeline through `after`, and each of their channels through a `seq`."""

    user: str
    epoch: str
    after: int
    after_id: str | None
    channels: dict[str, int]
    dissolved: list[str] = field(default_factory=list)
    """A channel's end can show both by its absence and in the timeline, and is handled only once."""
    is_void: bool = False
    """Set from when a reset is called for until the app has reloaded."""

    @classmethod
    def at_head(cls, user: str, page: SyncPage) -> Self:
        return cls(user, page["epoch"], page["head"], page.get("head_id"), page["channels"])

    @classmethod
    def parse(cls, text: str) -> Self:
        position = cls(**json.loads(text))
        if not (isinstance(position.after, int) and isinstance(position.channels, dict)):
            raise ValueError("`after` must be a number, and `channels` an object")
        return position

    def serialize(self) -> str:
        return json.dumps(vars(self))

    def is_ahead_of(self, page: SyncPage) -> bool:
        """Whether the database has lost commits that the app has handled. The server checks the timeline itself."""
        heads = page["channels"]
        return page["epoch"] != self.epoch or any(seq > heads.get(id, seq) for id, seq in self.channels.items())

    def has_had(self, event: Event) -> bool:
        return event["type"] == "conversation.dissolved" and event["conversation_id"] in self.dissolved

    def past(self, event: Event, heads: Mapping[str, int]) -> Self:
        """The position once the event is handled. `heads` has the channels that the user is in now."""
        conversation, seq, user_seq = event["conversation_id"], event.get("seq"), event.get("user_seq")
        channels, dissolved = dict(self.channels), self.dissolved
        if event["type"] == "conversation.dissolved":
            channels.pop(conversation, None)
            dissolved = [*dissolved, conversation][-DISSOLVED_KEPT:]
        elif event["type"] == "member.removed" and self.user in (m["user"] for m in event["data"].get("members", [])):
            channels.pop(conversation, None)
        elif seq is not None and (conversation in channels or conversation in heads):
            # A channel is followed from its first event in the timeline: its creation, the join or the conversion.
            channels[conversation] = max(seq, channels.get(conversation, 0))
        moved = replace(self, channels=channels, dissolved=dissolved)
        return moved if user_seq is None else replace(moved, after=user_seq, after_id=event["id"])


def dissolution(channel: str) -> Event:
    """Stands for the event that went with the channel's log."""
    return {
        "id": f"dissolved:{channel}",
        "type": "conversation.dissolved",
        "conversation_id": channel,
        "actor": None,
        "at": datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        "data": {},
    }
