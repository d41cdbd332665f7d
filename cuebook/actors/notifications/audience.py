"""Checks a list of recipients against a text, and reduces it to one entry a person and channel."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from cuebook import InvalidInput
from cuebook.actors.common import checks
from cuebook.actors.notifications import directory
from cuebook.actors.notifications.channels import CHANNELS, check_channel
from cuebook.actors.notifications.content import locales
from cuebook.actors.notifications.content.limits import OverLimit
from cuebook.actors.notifications.content.names import channel_of, fold
from cuebook.actors.notifications.content.stored_templates import nearest
from cuebook.actors.notifications.content.templates import (
    DEFAULT_LOCALE,
    NO_LINK,
    Template,
    check_content,
    lacks_link,
)
from cuebook.actors.notifications.roster import Line, Roster, Who
from cuebook.actors.notifications.values import Damaged, Recipient
from cuebook.providers.sms.parts import count_parts, outside_gsm

_MAPPING = dict, Mapping  # the first is far quicker to recognise


@dataclass(slots=True)
class Entry:
    """Holds one person's variables, and the positions at which the list names them."""

    variables: dict[str, Any] = field(repr=False)
    locale: str | None
    positions: list[int]


@dataclass(repr=False)
class Surcharge:
    """Counts the SMS in which a few characters outside GSM-7 multiply the parts."""

    characters: Counter[str] = field(default_factory=Counter)
    messages: int = 0
    parts: int = 0
    plain_parts: int = 0  # without those characters

    def add(self, text: str) -> None:
        """Count a message, unless it is mostly in another script, which nobody can help."""
        if odd := outside_gsm(text):
            plain = text.translate(dict.fromkeys(map(ord, odd), "?"))
            parts, plain_parts = count_parts(text), count_parts(plain)
            if parts > plain_parts and sum(map(text.count, odd)) * 4 < len(text):
                self.characters.update(sorted(odd))
                self.messages += 1
                self.parts += parts
                self.plain_parts += plain_parts

    def __str__(self) -> str:
        worst = ", ".join(f"{c} (U+{ord(c):04X})" for c, _ in self.characters.most_common(3))
        return (
            f"{self.messages:,} SMS will be billed as {self.parts:,} parts, not "
            f"{self.plain_parts:,}, because the GSM alphabet lacks {worst}"
        )


@dataclass(repr=False)
class Audience:
    """Holds the people who can be sent to, and why each other position cannot."""

    roster: Roster = field(default_factory=Roster)  # each person, at their first position
    given: int = 0  # the length of the list
    repeats: dict[int, list[int]] = field(default_factory=dict)  # later positions, by the first
    problems: dict[int, str] = field(default_factory=dict)  # by position
    surcharge: Surcharge = field(default_factory=Surcharge)
    # By channel and locale. Keeping them here also saves compiling them again.
    templates: dict[str, Mapping[str, Template]] = field(default_factory=dict)

    def entries(self) -> Iterator[tuple[Who, Entry]]:
        """Yield each person's entry, in the order of the list."""
        for chunk in self.roster.chunks():
            for first, channel, identity, variables, locale in chunk:
                positions = [first, *self.repeats.get(first, ())]
                yield (channel, identity), Entry(json.loads(variables), locale, positions)

    def reject(self, first: int, why: str) -> None:
        """Leave out the person at a position, and give the reason at each of their positions."""
        self.roster.remove([first])
        self.problems |= dict.fromkeys([first, *self.repeats.pop(first, ())], why)


def gather(
    recipients: Iterable[Recipient],
    default_channel: str,
    compile_for: Callable[[str], Mapping[str, Template]],
    region: str,
    link: str | None,
) -> Audience:
    """Check each recipient, and merge those who are the same person.

    `compile_for` gives a channel's text by locale, or none when the host renders. `link` is as
    long as one to unsubscribe, if there will be such links. The list is read once, and not kept.
    """
    audience = Audience()
    audience.roster.add(_check(audience, recipients, default_channel, compile_for, region, link))
    ambiguous = {}
    for (_, identity), by_position in audience.roster.repeated():
        first, *later = by_position
        audience.repeats[first] = later
        if any(by_position[each] != by_position[first] for each in later):
            ambiguous[first] = f"{identity} is listed more than once, with different values"
    audience.roster.remove([each for later in audience.repeats.values() for each in later])
    for first, why in ambiguous.items():
        audience.reject(first, why)
    for text in audience.roster.sms_texts():
        audience.surcharge.add(text)
    return audience


def _check(
    audience: Audience,
    recipients: Iterable[Recipient],
    default_channel: str,
    compile_for: Callable[[str], Mapping[str, Template]],
    region: str,
    link: str | None,
) -> Iterator[tuple[*Line, str | None]]:
    """Yield the roster's line for each good recipient, and note the problem of each other."""
    templates = audience.templates
    columns: dict[tuple[object, ...], _Columns] = {}
    names: set[object] = set()
    for position, recipient in enumerate(recipients):
        audience.given += 1
        channel = str(getattr(recipient, "channel", None) or default_channel)
        if channel not in templates and channel in CHANNELS:
            templates[channel] = compile_for(channel)
        if is_mapping := isinstance(values := getattr(recipient, "variables", ()), _MAPPING):
            names.update(values)
        try:
            if channel not in templates:
                check_channel(channel)
            identity = directory.identity(channel, recipient, region)
            if not is_mapping:
                raise InvalidInput(f"variables must be a dict, not {type(values).__name__}")
            by_locale = templates[channel]
            if (shape := (channel, *values)) not in columns:
                columns[shape] = _Columns(list(values), by_locale)
            used, locale = columns[shape].read(recipient, identity)
            variables, as_json = checks.variables(used)
            text = _try_out(channel, by_locale, variables, locale, link)
        except OverLimit:
            raise  # the text is at fault, and every other row would take as long
        except InvalidInput as error:
            audience.problems[position] = str(error)
            continue
        sms = text if channel == "sms" else None
        yield position, channel, identity, as_json, locale, sms
    given = set(map(str, names))
    for template in (each for by_locale in templates.values() for each in by_locale.values()):
        template.check_names(given)
        if not link and lacks_link(template, given):
            raise InvalidInput(NO_LINK)


class _Columns:
    """Knows which of a set of variables the text uses. A long list has few such sets."""

    def __init__(self, names: list[Any], templates: Mapping[str, Template]) -> None:
        self._addresses = [name for name in names if channel_of(str(name))]
        self._locale = next((name for name in names if fold(str(name)) == "locale"), None)
        self._is_ours = bool(templates)
        # Other columns are none of this message's business, so they are not stored.
        self._used = {a: b for each in templates.values() for a, b in each.select(names).items()}
        if len(templates) > 1 and self._locale:
            self._used["locale"] = self._locale

    def read(self, recipient: Recipient, identity: str) -> tuple[dict[str, Any], str | None]:
        """Return the values and the locale to store for a recipient, or raise `InvalidInput`."""
        values = dict(recipient.variables)
        for name in self._addresses:
            # In its one spelling, the address does not look changed after a spreadsheet has had it.
            if values[name] and values[name] == recipient.address:
                values[name] = identity
        locale = values[self._locale] if self._locale else None
        if not (isinstance(locale, str) and locale.isprintable() and len(locale) < 100):
            locale = None
        if not self._is_ours:
            return values, locale or None
        used = {}
        for own, name in self._used.items():
            if isinstance(value := values[name], Damaged):
                raise InvalidInput(f"{name} is {value[:40]!r}, {value.why}")
            if name == self._locale and locale:
                used[own] = locales.as_tag(locale)
            elif value or name != self._locale:
                used[own] = value
        return used, locale or None


def _try_out(
    channel: str,
    templates: Mapping[str, Template],
    variables: dict[str, Any],
    own: str | None,
    link: str | None,
) -> str:
    """Render a recipient's message in every locale, and return the body for their `own`."""
    bodies = {}
    for locale, template in templates.items():
        check_content(channel, content := template.render(variables, DEFAULT_LOCALE, link))
        bodies[locale] = content.body
    if len(bodies) > 1:
        return nearest(bodies, own or DEFAULT_LOCALE)
    return "".join(bodies.values())
