"""Stores a file's recipients, or none of them."""

from collections.abc import Mapping
from typing import Any

from cuebook import Cuebook, InvalidInput
from cuebook.actors.notifications import InvalidRecipients, Notifications
from cuebook.actors.notifications.recipients_file import RecipientsFile
from cuebook.cli.notify_report import Report, counted


class BadRows(InvalidInput):
    def __init__(self, problems: dict[int, str], any_good: bool) -> None:
        remedy = "fix the file, or give --skip-invalid" if any_good else "no row is good"
        super().__init__(f"nothing was stored, because of {counted(problems, 'bad row')}: {remedy}")
        self.problems = problems


def store(
    book: Cuebook,
    notifications: Notifications,
    file: RecipientsFile,
    skip_invalid: bool,
    **message: Any,
) -> Report:
    lines = list(file.recipients)
    if not lines:
        raise BadRows(file.problems, any_good=False)

    def by_line(problems: Mapping[int, str]) -> dict[int, str]:
        return dict(
            sorted({**file.problems, **{lines[at]: why for at, why in problems.items()}}.items())
        )

    # Storing first and rolling back lets one run report every kind of bad row.
    with book.transaction():
        try:
            stored = notifications.notify(
                file.recipients.values(),
                channel=file.channel,
                skip_invalid=True,
                **message,
            )
        except InvalidRecipients as error:
            raise BadRows(by_line(error.problems), any_good=False) from None
        skipped = by_line(stored.skipped)
        if skipped and not skip_invalid:
            raise BadRows(skipped, any_good=bool(stored.delivery_ids))

    line_of = {id: lines[at] for at, id in reversed(list(stored.delivery_ids.items()))}
    report = Report(
        notification_id=stored.notification_id,
        key=message["key"],
        channel=file.channel,
        added=stored.added,
        duplicates=len(stored.delivery_ids) - len(line_of),
        skipped=skipped,
        line_of=line_of,
    )
    report.refresh(notifications)
    return report
