"""A list of recipients, checked against a text and reduced to one entry a person."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from cuebook import InvalidInput
from cuebook.actors.notifications import checks, directory
from cuebook.actors.notifications.names import channel_of, fold
from cuebook.actors.notifications.templates import DEFAULT_LOCALE, Template, check_content
from cuebook.actors.notifications.values import Recipient


@dataclass
class Entry:
    variables: dict[str, Any] = field(repr=False)
    positions: list[int] = field(default_factory=list)


@dataclass(repr=False)
class Audience:
    entries: dict[str, Entry] = field(default_factory=dict)  # by identity
    problems: dict[int, str] = field(default_factory=dict)  # by position

    def reject(self, identity: str, why: str) -> None:
        self.problems |= dict.fromkeys(self.entries.pop(identity).positions, why)


def gather(
    recipients: Sequence[Recipient], channel: str, template: Template | None, region: str
) -> Audience:
    """`template` is None when the host renders: then nothing is known about the text."""
    if template and recipients:
        given = [getattr(recipient, "variables", None) for recipient in recipients]
        names = {str(name) for values in given if isinstance(values, Mapping) for name in values}
        template.check_names(names)

    audience, ambiguous = Audience(), set()
    for position, recipient in enumerate(recipients):
        try:
            identity = directory.identity(channel, recipient, region)
            variables = _variables(recipient, identity, channel, template)
        except InvalidInput as error:
            audience.problems[position] = str(error)
            continue
        entry = audience.entries.setdefault(identity, Entry(variables))
        entry.positions.append(position)
        if entry.variables != variables:
            ambiguous.add(identity)
    for identity in ambiguous:
        audience.reject(identity, f"{identity} is listed more than once, with different values")
    return audience


def _variables(
    recipient: Recipient, identity: str, channel: str, template: Template | None
) -> dict[str, Any]:
    if not isinstance(recipient.variables, Mapping):
        raise InvalidInput(f"variables must be a dict, not {type(recipient.variables).__name__}")
    # In its one spelling, the address does not look changed after a spreadsheet has had it.
    values = dict(recipient.variables)
    for name, value in values.items():
        if value and value == recipient.address and channel_of(str(name)):
            values[name] = identity
    if template is None:
        return checks.variables(values)
    # Other columns are none of this message's business, so they are not stored.
    used = checks.variables(template.select(values))
    used = {name: value for name, value in used.items() if value or fold(name) != "locale"}
    check_content(channel, template.render(used, DEFAULT_LOCALE))
    return used
