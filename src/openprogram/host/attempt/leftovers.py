"""What becomes of earlier attempts' writes that a completed attempt has not replayed."""

from collections.abc import Container, Iterable
from dataclasses import dataclass

from openprogram.changes.restoring import Plan
from openprogram.changes.rewinding import Rewinder
from openprogram.changes.store import ABSENT
from openprogram.changes.tracker import Tracker
from openprogram.changes.writes import FILE_TOOL, PLAIN, Write
from openprogram.host.replay.records import Record, Records


@dataclass(frozen=True)
class Leftovers:
    tracker: Tracker
    rewinder: Rewinder
    records: Records
    first_with_this_code: int

    def take_back(self, paths: Iterable[str]) -> None:
        """Those that the very same program no longer makes, as after a correction."""
        self.rewinder.take_back(paths, lambda write: self._is_untaken(write) and self._is_of_this_program(write))

    def remove_older_outputs(self, untaken: Iterable[Record], but: Container[str]) -> None:
        """After a rerun, a file that was written again with the same content has only its write from before."""
        for record in untaken:
            last = self.tracker.log.last(record.path) if record.path and record.path not in but else None
            if not last or last.state != "fixed" or not last.what.startswith(FILE_TOOL) or last.old != ABSENT:
                continue
            if record.used_in < self.first_with_this_code or self.rewinder.is_committed(last):
                continue
            is_as_written = self.rewinder.now(last.path) == last.new and last.new.content == record.row.file_hash
            if is_as_written and self.rewinder.put([Plan(last.path, last.new, ABSENT)]):
                self.rewinder.put_aside([last])

    def dropped(self) -> dict[str, int]:
        """The paths of the writes that were taken back for good, each with the time from which it stood."""
        found: dict[str, int] = {}
        for write in self.rewinder.set_aside:
            last = self.tracker.log.last(write.path)
            is_replaced = last is not None and last.attempt == self.tracker.attempt
            if write.state == "aside" and not (is_replaced or write.new.is_folder):
                since = 0 if write.call == PLAIN else write.at  # a plain write has the time of its last repetition
                found[write.path] = min(since, found.get(write.path, since))
        return found

    def keep_earlier_programs_files(self) -> None:
        """Such a file is the user's by now, though it was taken back while the new program ran."""

        def is_wanted(write: Write) -> bool:
            is_new_file = write.what.startswith(FILE_TOOL) and write.old == ABSENT
            return is_new_file and self._is_untaken(write) and not self._is_of_this_program(write)

        self.rewinder.roll_forward(is_wanted)

    def take_back_buried(self, paths: Iterable[str]) -> bool:
        """Those that lay under another branch's write when they were made again, with all that lies on them.

        If there are any, the program has to run once more.
        """
        buried = []
        for path in paths:
            standing = [write for write in self.tracker.log.of(path) if write.stands and not write.new.is_folder]
            first = next((at for at, write in enumerate(standing) if self._is_untaken(write)), len(standing))
            is_made_again = any(write.attempt == self.tracker.attempt for write in standing[first:])
            if is_made_again and self.rewinder.can_take_back(standing[first:], self.rewinder.now(path)):
                buried.append(standing[first:])
        self.rewinder.take_back_writes(buried, may_force=False)
        return any(writes[0].state == "aside" for writes in buried)

    def _is_untaken(self, write: Write) -> bool:
        record = self.records.get(write.call)
        return write.state != "fixed" and write.attempt != self.tracker.attempt and not (record and record.taken)

    def _is_of_this_program(self, write: Write) -> bool:
        record = self.records.get(write.call)
        return (record.used_in if record else write.attempt) >= self.first_with_this_code
