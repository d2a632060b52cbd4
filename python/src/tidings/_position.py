"""How far a listener has got, and how each event moves that on."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Self

from .types import Event, SyncPage


@dataclass(frozen=True)
class Position:
    """What the app has handled: the user's timeline through `after`, and each of their channels through a `seq`."""

    user: str
    epoch: str
    after: int
    after_id: str | None
    channels: dict[str, int]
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

    def past(self, event: Event, heads: Mapping[str, int]) -> Self:
        """The position once the event is handled. `heads` has the channels that the user is in now."""
        user_seq = event.get("user_seq")
        moved = replace(self, channels=self._channels_past(event, heads))
        return moved if user_seq is None else replace(moved, after=user_seq, after_id=event["id"])

    def _channels_past(self, event: Event, heads: Mapping[str, int]) -> dict[str, int]:
        conversation, seq = event.get("conversation_id"), event.get("seq")
        # `contact.updated` belongs to none.
        if conversation is None:
            return self.channels
        if event["type"] == "history.imported":
            # It stands for the whole batch that follows it in the log.
            seq = event["data"].get("through_seq", seq)
        channels = dict(self.channels)
        removed = event["data"].get("members", []) if event["type"] == "member.removed" else []
        if event["type"] == "conversation.dissolved" or any(member["user"] == self.user for member in removed):
            channels.pop(conversation, None)
        elif seq is not None and (conversation in channels or conversation in heads):
            # A channel is followed from its first event in the timeline: its creation, the join or the conversion.
            channels[conversation] = max(seq, channels.get(conversation, 0))
        return channels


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
